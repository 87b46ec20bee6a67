/** What is on the canvas but not in the workflow: the selection, and a drag that is under way. */

import type { EdgeChangeset, NodeChangeset, ReactFlowInstance } from "@xyflow/react";
import { create } from "zustand";
import { current, edit, useDocument } from "../state/document";
import { membersOf } from "../workflow/geometry";
import { type Items, NO_ITEMS, type Workflow } from "../workflow/model";
import { type FlowNode, flowIds, flowNodes, itemsOf, spotOf, type Wire, wires } from "./elements";

export const useCanvas = create<{ nodes: FlowNode[]; edges: Wire[]; flow?: ReactFlowInstance<FlowNode, Wire> }>(() => ({
  nodes: [],
  edges: [],
}));

useDocument.subscribe(({ history, serial }, before) => {
  const isSame = serial === before.serial;
  if (isSame && history.present === before.history.present) return;
  useCanvas.setState(({ nodes, edges }) => ({
    nodes: flowNodes(history.present, isSame ? nodes : []),
    edges: wires(history.present, isSame ? edges : []),
  }));
});

export function onEdgesChange(changes: EdgeChangeset<Wire>): void {
  useCanvas.setState(({ edges }) => ({ edges: changes.applyTo(edges) }));
}

/** A move reaches the workflow only when it ends, as one step of the history. */
export function onNodesChange(changes: NodeChangeset<FlowNode>): void {
  const moves = changes.getByType("position");
  const isResize = changes.getByType("dimensions").some(({ resizing }) => resizing !== undefined);
  const { nodes } = useCanvas.getState();
  const moved = new Set(moves.map(({ id }) => id));
  for (const { id, position, dragging } of isResize ? [] : moves) {
    const group = id.startsWith("group:") ? nodes.find((node) => node.id === id) : undefined;
    if (group?.type !== "frame" || !position) continue;
    const members = new Set(flowIds(membersOf(current(), group.data.spot)));
    const [right, down] = [position.x - group.data.spot.x, position.y - group.data.spot.y];
    for (const { id, data } of nodes.filter((node) => members.has(node.id) && !moved.has(node.id))) {
      changes.add({ type: "position", id, position: { x: data.spot.x + right, y: data.spot.y + down }, dragging });
      moved.add(id);
    }
  }
  if (newcomer.id && changes.getForNode(newcomer.id).length) focusNewcomer();
  const next = changes.applyTo(nodes);
  useCanvas.setState({ nodes: next });
  if (!isResize && moves.some(({ dragging }) => !dragging)) {
    keepPositions(
      next.filter(({ id }) => moved.has(id)),
      `move ${[...moved]}`,
    );
  }
}

function keepPositions(nodes: FlowNode[], topic: string): void {
  edit((workflow) => {
    for (const node of nodes) {
      Object.assign(spotOf(workflow, node) ?? {}, { x: Math.round(node.position.x), y: Math.round(node.position.y) });
    }
  }, topic);
}

export const selection = (): Items => itemsOf(useCanvas.getState().nodes.filter(({ selected }) => selected));
export const selectedWires = (): Wire[] => useCanvas.getState().edges.filter(({ selected }) => selected);

export function select(items: Items): void {
  const ids = new Set(flowIds(items));
  const marked = <T extends { id: string; selected?: boolean }>(item: T): T =>
    Boolean(item.selected) === ids.has(item.id) ? item : { ...item, selected: ids.has(item.id) };
  useCanvas.setState(({ nodes, edges }) => ({ nodes: nodes.map(marked), edges: edges.map(marked) }));
}

/** An edit that says what it added, which becomes the selection. */
export function editAndSelect(change: (draft: Workflow) => Items): void {
  let added = NO_ITEMS;
  edit((workflow) => {
    added = change(workflow);
  });
  select(added);
  newcomer = { id: flowIds(added)[0], focusBefore: document.activeElement };
}

let newcomer: { id?: string; focusBefore?: Element | null } = {};

/** So that the keyboard carries on from it. That has to wait until it is measured, since it is hidden until then. */
function focusNewcomer(): void {
  const { id, focusBefore } = newcomer;
  newcomer = {};
  requestAnimationFrame(() => {
    const node = document.querySelector<HTMLElement>(`.react-flow__node[data-id="${id}"]`);
    if (document.activeElement === focusBefore) node?.focus({ preventScroll: true });
  });
}
