/** Automatic layout: left to right along the links. */

import { Graph, layout } from "@dagrejs/dagre";
import { boundsOf, boxOf, framing, membersOf } from "./geometry";
import { type Items, isLink, own, type Point, type Workflow } from "./model";
import { shapeOf } from "./schema";

// Walking back from the outputs, socket by socket, stacks a node's sources in the order of its sockets.
const SPACING = { rankdir: "RL", ranksep: 56, nodesep: 28, edgesep: 4 } as const;

/** Changes the workflow. A group keeps its members together, and is fitted around them afterwards. */
export function arrange(workflow: Workflow, items: Items, corner: Point): void {
  const { groups, notes, nodes: placements } = workflow.layout;
  // Numbers for keys, since the library keeps ids in plain objects.
  const keys = new Map(items.nodes.map((id, index) => [id, `node ${index}`]));
  const graph = new Graph({ compound: true }).setGraph({ ...SPACING });
  const pieces = [
    ...[...keys].map(([id, key]) => ({ key, spot: own(placements, id), box: boxOf(workflow, id) })),
    ...items.notes.map((index) => ({ key: `note ${index}`, spot: notes[index], box: notes[index] })),
  ];
  for (const { key, box } of pieces) graph.setNode(key, { width: box?.width, height: box?.height });
  for (const [id, key] of keys) {
    for (const { name } of shapeOf(workflow, id).inputs) {
      const value = own(own(workflow.nodes, id)?.inputs, name);
      const source = isLink(value) && keys.get(value.from);
      if (source && source !== key) graph.setEdge(key, source, {});
    }
  }

  const clusters = groups
    .filter((_, index) => items.groups.includes(index))
    .toSorted((a, b) => a.width * a.height - b.width * b.height)
    .map((group) => ({ group, members: membersOf(workflow, group) }));
  for (const [index, { members }] of clusters.entries()) {
    const inside = [...members.nodes.map((id) => keys.get(id) ?? ""), ...members.notes.map((note) => `note ${note}`)];
    for (const key of inside.filter((it) => graph.hasNode(it) && !graph.parent(it))) {
      graph.setNode(`group ${index}`, {}).setParent(key, `group ${index}`);
    }
  }
  if (clusters.length) graph.setGraph({ ...SPACING, edgesep: 48 }); // which is also the room around a cluster

  layout(graph, { disableOptimalOrderHeuristic: !clusters.length }); // it knows nothing of sockets, but clusters need it
  for (const { key, spot } of pieces) {
    const { x, y, width, height } = graph.node(key);
    if (spot)
      Object.assign(spot, { x: Math.round(corner.x + x - width / 2), y: Math.round(corner.y + y - height / 2) });
  }
  for (const { group, members } of clusters) {
    const bounds = boundsOf(workflow, members);
    if (bounds) Object.assign(group, framing(bounds));
  }
}
