/** Our workflow format, as docs/workflows.md describes it. Keys that are not named here are carried along. */

export interface Point {
  x: number;
  y: number;
}

export interface Box extends Point {
  width: number;
  height: number;
}

export interface Link {
  from: string;
  output?: string | number;
  /** The input's value while the source is muted. */
  otherwise?: unknown;
}

export type Mode = "muted" | "bypassed";

export interface GraphNode {
  type: string;
  title?: string;
  inputs?: Record<string, unknown>;
  mode?: Mode;
  choices?: boolean;
  foreign?: { inputs?: unknown; outputs?: unknown };
}

export const SEED_RULES = ["fixed", "randomize", "increment", "decrement"] as const;
export type SeedRule = (typeof SEED_RULES)[number];

export interface Placement extends Point {
  width?: number;
  height?: number;
  collapsed?: boolean;
  seeds?: Record<string, SeedRule>;
}

export interface Group extends Box {
  title: string;
  color?: string;
}

export interface Note extends Box {
  title?: string;
  text: string;
}

interface Layout {
  nodes: Record<string, Placement>;
  groups: Group[];
  notes: Note[];
}

/** As the server gives it: its layout may be missing, partial or anything at all. */
export interface WorkflowFile {
  latentloom: 1;
  description?: string;
  inputs?: Record<string, string | string[]>;
  outputs?: Record<string, string | Link>;
  nodes: Record<string, GraphNode>;
  layout?: unknown;
}

export interface Workflow extends WorkflowFile {
  layout: Layout;
}

export interface Target {
  node: string;
  input: string;
}

/** Nodes by id, and groups and notes by index. */
export interface Items {
  nodes: string[];
  groups: number[];
  notes: number[];
}

export const NO_ITEMS: Items = { nodes: [], groups: [], notes: [] };
export const EMPTY: Workflow = { latentloom: 1, nodes: {}, layout: { nodes: {}, groups: [], notes: [] } };

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isLink(value: unknown): value is Link {
  return isRecord(value) && typeof value.from === "string";
}

/** A file chooses its own keys, and "constructor" is one that every object seems to have. */
export function own<T>(record: Record<string, T> | undefined, key: string): T | undefined {
  return record && Object.hasOwn(record, key) ? record[key] : undefined;
}

export function linksOf(node: GraphNode): [input: string, link: Link][] {
  return Object.entries(node.inputs ?? {}).filter((entry): entry is [string, Link] => isLink(entry[1]));
}

export function address({ node, input }: Target): string {
  return `${node}.${input}`;
}

/** Either half of NODE.INPUT may hold dots, so the cut is after the longest id that fits. */
export function targetAt(workflow: WorkflowFile, text: string): Target | undefined {
  for (let cut = text.lastIndexOf("."); cut > 0; cut = text.lastIndexOf(".", cut - 1)) {
    if (own(workflow.nodes, text.slice(0, cut))) return { node: text.slice(0, cut), input: text.slice(cut + 1) };
  }
}

/** The name by which the command line and the API can set an input. */
export function nameOf(workflow: WorkflowFile, target: Target): string | undefined {
  return Object.entries(workflow.inputs ?? {}).find(([, to]) => [to].flat().includes(address(target)))?.[0];
}

export function allItems({ nodes, layout }: Workflow): Items {
  return { nodes: Object.keys(nodes), groups: [...layout.groups.keys()], notes: [...layout.notes.keys()] };
}

export function countOf({ nodes, groups, notes }: Items): number {
  return nodes.length + groups.length + notes.length;
}
