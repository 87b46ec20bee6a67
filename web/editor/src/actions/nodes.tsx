/** Adding nodes and joining them. */

import { editAndSelect, selection } from "../canvas/store";
import { bringIntoView, freeSpot } from "../canvas/view";
import { type Choice, Picker } from "../dialogs/Picker";
import * as api from "../server/api";
import { current, edit } from "../state/document";
import { showDialog } from "../state/overlays";
import { addNode } from "../workflow/edits";
import { boxOf, naturalWidth, vacancy } from "../workflow/geometry";
import { type End, endsOf, join, suits } from "../workflow/links";
import { NO_ITEMS, type Point } from "../workflow/model";
import { type NodeType, nodeTypes, type Shape, shapeOf } from "../workflow/schema";
import { type Side, splice, strandsAt, threaded } from "../workflow/splicing";
import { labelOf, spaced, titleOf } from "../workflow/words";

const GAP = 48;
const FIRST_SOCKET_DEPTH = 44;

/**
 * Offers every node type, or with `end` those that suit it.
 *
 * Without `at`, no wire was drawn to reach here, so the sockets already on the canvas are offered too.
 */
export function searchNodes(at?: Point, end?: End): void {
  const spot = at ?? (end ? beside(end) : freeSpot());
  const types = allTypes().filter((type) => !end || suitableEnd(end, "", type));
  const additions = types.map((type) =>
    choiceOf(type, async () => {
      const corner = end ? cornerFor(type, spot, end) : spot;
      await add(type, end && !at ? vacancy(current(), type, corner) : corner, end);
      if (end && !at) bringIntoView({ ...NO_ITEMS, nodes: [end.node, ...selection().nodes] });
    }),
  );
  const choices = [...(end && !at ? connections(end) : []), ...additions];
  const title = end ? `Connect ${labelOf("input" in end ? end.input.name : end.output.name)}` : "Add a node";
  showDialog(<Picker title={title} choices={choices} />);
}

/** Offers the types that can carry the selected node's wires, with those that carry most of them first. */
export function searchInsertions(side: Side): void {
  const [id] = selection().nodes;
  if (id === undefined) throw new Error("Select a node first.");
  const strands = strandsAt(current(), id, side);
  const carried = (type: NodeType) => threaded(type, strands).length;
  const types = allTypes().filter(carried);
  const choices = types
    .sort((a, b) => carried(b) - carried(a))
    .map((type) =>
      choiceOf(type, async () => {
        const values = await firstModels(type);
        editAndSelect((workflow) => ({ ...NO_ITEMS, nodes: [splice(workflow, id, side, type, values)] }));
      }),
    );
  const title = `Insert ${side} ${titleOf(current(), id)}`;
  showDialog(<Picker title={title} choices={choices} whenEmpty="No node can stand there." />);
}

const allTypes = () => [...new Set(nodeTypes.values())];

function choiceOf({ name, category, description, aliases }: NodeType, run: Choice["run"]): Choice {
  return { label: spaced(name), aside: category, detail: description, keywords: aliases, run };
}

export async function add(type: NodeType, at: Point, end?: End, values?: Record<string, unknown>): Promise<void> {
  const firsts = { ...(await firstModels(type)), ...values };
  editAndSelect((workflow) => {
    const id = addNode(workflow, type, at, firsts);
    const other = end && suitableEnd(end, id, type);
    if (other) join(workflow, end, other);
    return { ...NO_ITEMS, nodes: [id] };
  });
}

function suitableEnd(end: End, node: string, shape: Shape): End | undefined {
  return endsOf(node, shape).find((other) => suits(end, other));
}

function connections(end: End): Choice[] {
  const workflow = current();
  return Object.keys(workflow.nodes).flatMap((id) =>
    endsOf(id, shapeOf(workflow, id))
      .filter((other) => suits(end, other))
      .map((other) => ({
        label: `${titleOf(workflow, id)} › ${labelOf("input" in other ? other.input.name : other.output.name)}`,
        aside: `node ${id}`,
        run: () => edit((draft) => join(draft, end, other)),
      })),
  );
}

/** So that its socket is where the wire ends. */
function cornerFor(type: NodeType, tip: Point, end: End): Point {
  return { x: tip.x - ("input" in end ? naturalWidth(type) : 0), y: tip.y - FIRST_SOCKET_DEPTH };
}

function beside(end: End): Point {
  const { x, y, width } = boxOf(current(), end.node);
  return { x: "input" in end ? x - GAP : x + width + GAP, y: y + FIRST_SOCKET_DEPTH };
}

/** A loader starts with a model that is here, if there is one. */
async function firstModels({ name, inputs }: NodeType): Promise<Record<string, unknown>> {
  const open = inputs.filter((it) => it.widget?.kind === "file" && !it.widget.is_upload && !("default" in it));
  const entries = open.map(async (input) => {
    const choices = await api.files(name, input.name).catch(() => []);
    return [input.name, choices.find(({ offer }) => !offer)?.name];
  });
  return Object.fromEntries(await Promise.all(entries));
}
