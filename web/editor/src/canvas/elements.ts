/** A workflow as React Flow's nodes and edges. Whatever has not changed stays the same object, and is not redrawn. */

import type { Edge, Node } from "@xyflow/react";
import { boxOf } from "../workflow/geometry";
import { type Group, type Items, linksOf, type Note, own, type Placement, type Workflow } from "../workflow/model";
import { outputIndex, type Shape, shapeOf } from "../workflow/schema";
import { titleOf } from "../workflow/words";
import { colourOf } from "./colours";

export type StepNode = Node<{ id: string; spot: Placement; shape: Shape }, "step">;
export type GroupNode = Node<{ index: number; spot: Group }, "frame">;
export type NoteNode = Node<{ index: number; spot: Note }, "note">;
export type FlowNode = StepNode | GroupNode | NoteNode;
export type Wire = Edge<{ node: string; input: string }>;

const BELOW_EVERYTHING = -2000; // even when it is selected, which adds 1000

// React Flow puts ids into CSS selectors as they are, so they are escaped.
export const flowId = (id: string) => `node:${encodeURIComponent(id)}`;
export const nodeId = (flowId: string) => decodeURIComponent(flowId.slice("node:".length));
export const handleId = encodeURIComponent;
export const inputName = decodeURIComponent;

export function nodeAround(element: EventTarget | null): string | undefined {
  const id = element instanceof Element && element.closest<HTMLElement>(".react-flow__node-step")?.dataset.id;
  return id ? nodeId(id) : undefined;
}

export function flowIds({ nodes, groups, notes }: Items): string[] {
  return [...nodes.map(flowId), ...groups.map((index) => `group:${index}`), ...notes.map((index) => `note:${index}`)];
}

export function itemsOf(nodes: FlowNode[]): Items {
  return {
    nodes: nodes.flatMap((node) => (node.type === "step" ? [node.data.id] : [])),
    groups: nodes.flatMap((node) => (node.type === "frame" ? [node.data.index] : [])),
    notes: nodes.flatMap((node) => (node.type === "note" ? [node.data.index] : [])),
  };
}

/** The entry in the layout that a node on the canvas stands for. */
export function spotOf({ layout }: Workflow, node: FlowNode): Placement | undefined {
  if (node.type === "step") return own(layout.nodes, node.data.id);
  return (node.type === "frame" ? layout.groups : layout.notes)[node.data.index];
}

export function flowNodes(workflow: Workflow, previous: FlowNode[]): FlowNode[] {
  const { groups, notes, nodes: placements } = workflow.layout;
  const sized = ({ x, y, width, height }: Group | Note) => ({ position: { x, y }, width, height });
  const fresh: FlowNode[] = [
    ...groups.map(
      (spot, index): GroupNode => ({
        id: `group:${index}`,
        type: "frame",
        data: { index, spot },
        ...sized(spot),
        ariaLabel: `Group ${spot.title}`,
        zIndex: BELOW_EVERYTHING,
        style: { pointerEvents: "none" }, // but for its title, so that the canvas inside it still pans
      }),
    ),
    ...notes.map(
      (spot, index): NoteNode => ({
        id: `note:${index}`,
        type: "note",
        data: { index, spot },
        ...sized(spot),
        ariaLabel: "Note",
      }),
    ),
    ...Object.keys(workflow.nodes).map((id): StepNode => {
      const spot = own(placements, id) ?? { x: 0, y: 0 };
      const { x, y, width, height } = boxOf(workflow, id);
      return {
        id: flowId(id),
        type: "step",
        data: { id, spot, shape: shapeOf(workflow, id) },
        position: { x, y },
        width,
        style: { minHeight: spot.collapsed ? undefined : (spot.height ?? height) },
        ariaLabel: titleOf(workflow, id),
      };
    }),
  ];
  return reusing(previous, fresh, (before, node) =>
    before.ariaLabel === node.ariaLabel && sameEntries(before.data, node.data)
      ? before
      : { ...node, selected: before.selected, measured: before.measured },
  );
}

export function wires(workflow: Workflow, previous: Wire[]): Wire[] {
  const shapes = new Map(Object.keys(workflow.nodes).map((id) => [id, shapeOf(workflow, id)]));
  const fresh = Object.entries(workflow.nodes).flatMap(([id, node]) =>
    linksOf(node).flatMap(([input, link]): Wire[] => {
      const source = shapes.get(link.from);
      const index = source ? outputIndex(source, link) : -1;
      const output = source?.outputs[index];
      if (!output) return []; // the server reports it on the input
      const ends = { source: flowId(link.from), sourceHandle: `${index}`, target: flowId(id) };
      return [
        {
          id: `${Object.values(ends).join("/")}/${handleId(input)}`,
          ...ends,
          targetHandle: handleId(input),
          data: { node: id, input },
          style: { stroke: colourOf(output.socket) },
          reconnectable: "target",
        },
      ];
    }),
  );
  return reusing(previous, fresh, (before) => before);
}

function reusing<T extends { id: string }>(previous: T[], fresh: T[], merge: (before: T, fresh: T) => T): T[] {
  const byId = new Map(previous.map((item) => [item.id, item]));
  const next = fresh.map((item) => {
    const before = byId.get(item.id);
    return before ? merge(before, item) : item;
  });
  return next.length === previous.length && next.every((item, index) => item === previous[index]) ? previous : next;
}

function sameEntries(a: Record<string, unknown>, b: Record<string, unknown>): boolean {
  return Object.keys(a).every((key) => a[key] === b[key]);
}
