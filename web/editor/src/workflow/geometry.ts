/** How much room things take on the canvas. The heights follow styles/nodes.css. */

import { type Box, type Items, own, type Point, type Workflow } from "./model";
import { type Input, type Shape, savesPictures, shapeOf } from "./schema";

export const NARROWEST = 170;
const HEADER = 30;
const SOCKET_ROW = 20;
const FIELD_ROW = 24;
const PROMPT = 96;
const PICTURE = 216;
const PADDING = 9;
const CLEARANCE = 24;
const GROUP_MARGIN = 20;
const GROUP_HEADER = 32;

export function naturalWidth({ inputs }: Shape): number {
  if (inputs.some(({ widget }) => widget?.kind === "prompt" || widget?.kind === "seed")) return 256;
  return inputs.some(({ widget }) => widget) ? 232 : 190;
}

function naturalSize(shape: Shape): { width: number; height: number } {
  const sockets = Math.max(shape.inputs.filter(({ widget }) => !widget).length, shape.outputs.length);
  const fields = shape.inputs.reduce((sum, input) => sum + fieldHeight(input), 0);
  const height = HEADER + sockets * SOCKET_ROW + fields + (savesPictures(shape) ? PICTURE : 0) + PADDING;
  return { width: naturalWidth(shape), height };
}

function fieldHeight({ widget }: Input): number {
  if (widget?.kind === "file" && widget.is_upload) return 2 * FIELD_ROW + PICTURE;
  return !widget ? 0 : widget.kind === "prompt" ? PROMPT : FIELD_ROW;
}

export function boxOf(workflow: Workflow, id: string): Box {
  const { x = 0, y = 0, width, height = 0, collapsed } = own(workflow.layout.nodes, id) ?? {};
  const natural = naturalSize(shapeOf(workflow, id));
  return {
    x,
    y,
    width: Math.max(width ?? natural.width, NARROWEST),
    height: collapsed ? HEADER : Math.max(height, natural.height),
  };
}

/** The first place at or below this one where a new node covers no other. */
export function vacancy(workflow: Workflow, shape: Shape, { x, y }: Point): Point {
  const { width, height } = naturalSize(shape);
  const boxes = [...Object.keys(workflow.nodes).map((id) => boxOf(workflow, id)), ...workflow.layout.notes];
  const column = boxes.filter((box) => box.x < x + width && x < box.x + box.width).sort((a, b) => a.y - b.y);
  const below = (top: number, box: Box) => (box.y < top + height ? Math.max(top, box.y + box.height + CLEARANCE) : top);
  return { x, y: column.reduce(below, y) };
}

export function boundsOf(workflow: Workflow, items: Items): Box | undefined {
  const { groups, notes } = workflow.layout;
  const boxes = [
    ...items.nodes.map((id) => boxOf(workflow, id)),
    ...groups.filter((_, index) => items.groups.includes(index)),
    ...notes.filter((_, index) => items.notes.includes(index)),
  ];
  if (!boxes.length) return undefined;
  const [x, y] = [Math.min(...boxes.map((box) => box.x)), Math.min(...boxes.map((box) => box.y))];
  const right = Math.max(...boxes.map((box) => box.x + box.width));
  const bottom = Math.max(...boxes.map((box) => box.y + box.height));
  return { x, y, width: right - x, height: bottom - y };
}

export function framing({ x, y, width, height }: Box): Box {
  return {
    x: x - GROUP_MARGIN,
    y: y - GROUP_MARGIN - GROUP_HEADER,
    width: width + 2 * GROUP_MARGIN,
    height: height + 2 * GROUP_MARGIN + GROUP_HEADER,
  };
}

/** A group holds whatever is smaller than it and has its centre inside. */
export function membersOf(workflow: Workflow, group: Box): Items {
  const holds = ({ x, y, width, height }: Box) =>
    width * height < group.width * group.height &&
    Math.abs(2 * (x - group.x) + width - group.width) < group.width &&
    Math.abs(2 * (y - group.y) + height - group.height) < group.height;
  const held = (boxes: Box[]) => boxes.flatMap((box, index) => (holds(box) ? [index] : []));
  return {
    nodes: Object.keys(workflow.nodes).filter((id) => holds(boxOf(workflow, id))),
    groups: held(workflow.layout.groups),
    notes: held(workflow.layout.notes),
  };
}
