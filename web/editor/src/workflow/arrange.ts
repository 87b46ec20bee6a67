/** Automatic layout: left to right along the links. */

import { Graph, layout } from "@dagrejs/dagre";
import { boundsOf, boxOf, framing, membersOf } from "./geometry";
import { type Box, type Items, isLink, own, type Point, type Workflow } from "./model";
import { shapeOf } from "./schema";

// The edges point back from the outputs, socket by socket, which stacks a node's sources in the order of its sockets.
const SPACING = { rankdir: "RL", ranksep: 56, nodesep: 28, edgesep: 4 } as const;
const AROUND_GROUPS = 48;
/** Dagre's time grows quickly with the number of columns that links cross, to minutes for 1,000 nodes. */
const MOST_COLUMNS_CROSSED = 1000;

/** Changes the workflow. A group keeps its members together, and is fitted around them afterwards. */
export function arrange(workflow: Workflow, items: Items, corner: Point): void {
  const { groups, notes, nodes: placements } = workflow.layout;
  // Keys of our own, since the library keeps them in plain objects.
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

  const columns = columnsOf(graph);
  const crossed = graph.edges().map(({ v, w }) => Math.max(1, (columns.get(v) ?? 0) - (columns.get(w) ?? 0)));
  if (crossed.reduce((sum, count) => sum + count, 0) > MOST_COLUMNS_CROSSED) stack(graph, columns);
  else {
    const keysOf = ({ nodes, notes }: Items) => [
      ...nodes.map((id) => `${keys.get(id)}`),
      ...notes.map((it) => `note ${it}`),
    ];
    layOut(
      graph,
      clusters.map(({ members }) => keysOf(members)),
    );
  }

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

function layOut(graph: Graph, clusters: string[][]): void {
  for (const [index, keys] of clusters.entries()) {
    for (const key of keys.filter((it) => graph.hasNode(it) && !graph.parent(it))) {
      graph.setNode(`group ${index}`, {}).setParent(key, `group ${index}`);
    }
  }
  if (clusters.length) graph.setGraph({ ...SPACING, edgesep: AROUND_GROUPS });
  layout(graph, { disableOptimalOrderHeuristic: !clusters.length }); // it knows nothing of sockets, but clusters need it
}

/** Each node's column, which is one after that of its last source. */
function columnsOf(graph: Graph): Map<string, number> {
  const columns = new Map(graph.nodes().map((key) => [key, 0]));
  const unplaced = new Map(graph.nodes().map((key) => [key, graph.successors(key)?.length ?? 0]));
  const ready = graph.sinks();
  for (const source of ready) {
    for (const key of graph.predecessors(source) ?? []) {
      columns.set(key, (columns.get(source) ?? 0) + 1);
      unplaced.set(key, (unplaced.get(key) ?? 0) - 1);
      if (!unplaced.get(key)) ready.push(key);
    }
  }
  return columns;
}

function stack(graph: Graph, columns: Map<string, number>): void {
  const stacks: Box[][] = [];
  for (const [key, column] of columns) stacks[column] = [...(stacks[column] ?? []), graph.node(key)];
  let left = 0;
  for (const boxes of stacks.filter(Boolean)) {
    let top = 0;
    for (const box of boxes) {
      Object.assign(box, { x: left + box.width / 2, y: top + box.height / 2 });
      top += box.height + SPACING.nodesep;
    }
    left += Math.max(...boxes.map(({ width }) => width)) + SPACING.ranksep;
  }
}
