/** From a file, whose layout the server does not look at, to a workflow in which everything has a sound place. */

import { arrange } from "./arrange";
import { boundsOf } from "./geometry";
import { asText } from "./json";
import {
  allItems,
  type Box,
  isRecord,
  NO_ITEMS,
  own,
  type Placement,
  SEED_RULES,
  type Workflow,
  type WorkflowFile,
} from "./model";

const MOST_NODES = 2000;
const FARTHEST = 1e7;
const GAP = 80;

type Loose = Record<string, unknown>;

export function placed(file: WorkflowFile): Workflow {
  const ids = Object.keys(file.nodes);
  const given = record(file.layout);
  const [groups, notes] = [records(given.groups), records(given.notes)];
  checkSize(ids.length + groups.length + notes.length);
  if (ids.includes("__proto__")) throw new Error("The editor cannot show a node with the id __proto__; rename it.");
  const entries = new Map(ids.map((id) => [id, record(own(record(given.nodes), id))]));
  const layout = {
    ...given,
    nodes: Object.fromEntries([...entries].map(([id, entry]) => [id, placement(entry)])),
    groups: groups.map((group) => ({
      ...group,
      ...box(group),
      title: asText(group.title),
      color: colour(group.color),
    })),
    notes: notes.map((note) => ({
      ...note,
      ...box(note),
      title: asText(note.title) || undefined,
      text: asText(note.text),
    })),
  };
  const workflow = { ...file, layout };

  const hasPlace = (id: string) => [entries.get(id)?.x, entries.get(id)?.y].every((it) => number(it) !== undefined);
  const homeless = ids.filter((id) => !hasPlace(id));
  if (homeless.length) {
    const rest = boundsOf(workflow, { ...allItems(workflow), nodes: ids.filter(hasPlace) });
    const corner = rest ? { x: rest.x, y: rest.y + rest.height + GAP } : { x: 0, y: 0 };
    arrange(workflow, { ...NO_ITEMS, nodes: homeless }, corner);
  }
  return workflow;
}

export function checkSize(count: number): void {
  if (count > MOST_NODES) {
    const sizes = `${count.toLocaleString("en")} nodes, and the editor shows up to ${MOST_NODES.toLocaleString("en")}`;
    throw new Error(`That makes ${sizes}. The command line and the API run larger workflows.`);
  }
}

function placement(entry: Loose): Placement {
  const rules = Object.entries(record(entry.seeds)).flatMap(([input, given]) =>
    SEED_RULES.filter((rule) => rule === given).map((rule) => [input, rule] as const),
  );
  return {
    ...entry,
    x: number(entry.x) ?? 0,
    y: number(entry.y) ?? 0,
    width: size(entry.width),
    height: size(entry.height),
    collapsed: entry.collapsed === true || undefined,
    seeds: rules.length ? Object.fromEntries(rules) : undefined,
  };
}

function box({ x, y, width, height }: Loose): Box {
  return { x: number(x) ?? 0, y: number(y) ?? 0, width: size(width) ?? 240, height: size(height) ?? 140 };
}

const record = (value: unknown): Loose => (isRecord(value) ? value : {});
const records = (value: unknown): Loose[] => (Array.isArray(value) ? value.filter(isRecord) : []);
const number = (value: unknown) => (typeof value === "number" && Math.abs(value) < FARTHEST ? value : undefined);
const size = (value: unknown) => ((number(value) ?? 0) > 0 ? number(value) : undefined);
const colour = (value: unknown) => (typeof value === "string" && /^#[\da-f]{3,8}$/i.test(value) ? value : undefined);
