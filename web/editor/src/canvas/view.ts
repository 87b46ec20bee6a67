/** Which part of the canvas is in view, and where the pointer is on it. */

import type { Items, Point } from "../workflow/model";
import { type FlowNode, flowIds } from "./elements";
import { useCanvas } from "./store";

export const FIT = { padding: { x: "32px", top: "32px", bottom: "68px" }, maxZoom: 1 } as const;

/** Everything, if there are no items. It waits for an edit that has just been made to be drawn. */
export function bringIntoView(items: Items): void {
  const nodes = flowIds(items).map((id) => ({ id }));
  const options = { ...FIT, duration: 200, nodes: nodes.length ? nodes : undefined };
  setTimeout(() => useCanvas.getState().flow?.fitView(options));
}

export function onCanvas(screen: Point): Point {
  return useCanvas.getState().flow?.screenToFlowPosition(screen) ?? screen;
}

let pointer: Point | undefined;

export function trackPointer(screen?: Point): void {
  pointer = screen;
}

/** Where something new goes: under the pointer, or else near the middle of the view, and never right on another. */
export function freeSpot(): Point {
  let spot = onCanvas(pointer ?? { x: innerWidth / 3, y: innerHeight / 3 });
  const isTaken = ({ position }: FlowNode) => Math.hypot(position.x - spot.x, position.y - spot.y) < 16;
  while (useCanvas.getState().nodes.some(isTaken)) spot = { x: spot.x + 32, y: spot.y + 32 };
  return spot;
}
