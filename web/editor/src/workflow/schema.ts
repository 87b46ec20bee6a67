/** Node types as the server describes them, and the sockets and widgets that a node shows. */

import { toJson } from "./json";
import { type GraphNode, isRecord, type Link, linksOf, own, type Target, type WorkflowFile } from "./model";

export interface NumberWidget {
  kind: "int" | "float" | "seed";
  min?: number | bigint;
  max?: number | bigint;
  step?: number;
}

export interface FileWidget {
  kind: "file" | "folder";
  folder: string;
  is_upload: boolean;
}

export type Widget =
  NumberWidget | FileWidget | { kind: "choice"; options: string[] } | { kind: "text" | "prompt" | "flag" };

export interface Input {
  name: string;
  socket: string | null;
  widget: Widget | null;
  /** Absent if the input is required, and null if it may stay empty. */
  default?: unknown;
}

export interface Output {
  name: string;
  socket: string;
}

export interface Shape {
  inputs: Input[];
  outputs: Output[];
  is_output: boolean;
}

export interface NodeType extends Shape {
  name: string;
  aliases: string[];
  category: string;
  description: string;
}

const ANY = "*";
const MOST_GUESSED_OUTPUTS = 64;

/** By name and by alias. */
export const nodeTypes = new Map<string, NodeType>();

export function register(types: NodeType[]): void {
  nodeTypes.clear();
  for (const type of types) for (const name of [type.name, ...type.aliases]) nodeTypes.set(name, type);
}

export function fits(output: Output, input: Input): boolean {
  return input.socket !== null && (output.socket === input.socket || [output.socket, input.socket].includes(ANY));
}

export function savesPictures({ is_output, inputs }: Shape): boolean {
  return is_output && inputs.some(({ socket }) => socket === "IMAGE");
}

export function outputIndex(shape: Shape, { output = 0 }: Link): number {
  if (typeof output === "number") return output < shape.outputs.length ? output : -1;
  return shape.outputs.findIndex(({ name }) => name.toLowerCase() === String(output).toLowerCase());
}

export function inputAt(workflow: WorkflowFile, target: Target): Input | undefined {
  return shapeOf(workflow, target.node).inputs.find(({ name }) => name === target.input);
}

export function valueAt(workflow: WorkflowFile, target: Target): unknown {
  return own(own(workflow.nodes, target.node)?.inputs, target.input) ?? inputAt(workflow, target)?.default;
}

/** Every input that has a widget of this kind. */
export function targetsOf(workflow: WorkflowFile, kind: Widget["kind"]): Target[] {
  return Object.entries(workflow.nodes).flatMap(([node, { type }]) =>
    (nodeTypes.get(type)?.inputs ?? [])
      .filter((it) => it.widget?.kind === kind)
      .map((it) => ({ node, input: it.name })),
  );
}

/** The node's type, with a place for anything else that the file gives it. Equal shapes are the same object. */
export function shapeOf(workflow: WorkflowFile, id: string): Shape {
  const node = own(workflow.nodes, id) ?? { type: "" };
  const known = nodeTypes.get(node.type);
  const declared = known?.inputs ?? foreignSockets(node.foreign?.inputs).map((it) => ({ ...it, widget: null }));
  const links = new Map(linksOf(node));
  const extras = Object.keys(node.inputs ?? {})
    .filter((name) => !declared.some((input) => input.name === name))
    .map((name): Input => ({ name, socket: links.has(name) ? ANY : null, widget: links.has(name) ? null : TEXT }));
  if (known && !extras.length) return known;
  const outputs = known?.outputs ?? foreignOutputs(workflow, id, node);
  return interned({ inputs: [...declared, ...extras], outputs, is_output: known?.is_output ?? false });
}

const TEXT: Widget = { kind: "text" };
const shapes = new Map<string, Shape>();

function interned(shape: Shape): Shape {
  const key = toJson(shape);
  if (!shapes.has(key)) shapes.set(key, shape);
  return shapes.get(key) ?? shape;
}

function foreignSockets(listed: unknown): Output[] {
  const entries = Array.isArray(listed) ? listed.filter(isRecord) : [];
  return entries.map(({ name, type }) => ({ name: String(name), socket: typeof type === "string" ? type : ANY }));
}

/** An API file does not list an unknown node's outputs, so the links from it have to tell. */
function foreignOutputs(workflow: WorkflowFile, id: string, node: GraphNode): Output[] {
  if (node.foreign?.outputs) return foreignSockets(node.foreign.outputs);
  const used = linksIn(workflow.nodes)
    .filter(({ from }) => from === id)
    .map(({ output = 0 }) => output);
  const count = Math.min(Math.max(0, ...used.filter((it) => typeof it === "number")) + 1, MOST_GUESSED_OUTPUTS);
  const numbered = Array.from({ length: count }, (_, index) => `output ${index}`);
  const named = new Set(used.filter((it) => typeof it === "string"));
  return [...numbered, ...named].map((name) => ({ name, socket: ANY }));
}

const linkLists = new WeakMap<object, Link[]>();

function linksIn(nodes: WorkflowFile["nodes"]): Link[] {
  const links = linkLists.get(nodes) ?? Object.values(nodes).flatMap((node) => linksOf(node).map(([, link]) => link));
  linkLists.set(nodes, links);
  return links;
}
