/** Changes to a workflow. Each works in place, on the draft that `edit` hands it. */

import { boundsOf, framing } from "./geometry";
import {
  address,
  allItems,
  type GraphNode,
  type Items,
  isLink,
  linksOf,
  type Mode,
  own,
  type Point,
  type Target,
  targetAt,
  type Workflow,
} from "./model";
import type { Input, NodeType } from "./schema";

export function setInput(workflow: Workflow, target: Target, value: unknown): void {
  const node = own(workflow.nodes, target.node);
  if (!node) return;
  node.inputs ??= {};
  if (value === undefined) delete node.inputs[target.input];
  else node.inputs[target.input] = value;
}

export function addNode(workflow: Workflow, type: NodeType, at: Point, values: Record<string, unknown> = {}): string {
  const id = freeIds(workflow)();
  const firsts = type.inputs.map((input) => [input.name, values[input.name] ?? firstValue(input)] as const);
  const node: GraphNode = { type: type.name, inputs: Object.fromEntries(firsts.filter(([, it]) => it !== undefined)) };
  if (type.inputs.some(({ widget }) => widget?.kind === "prompt")) node.choices = true;
  workflow.nodes[id] = node;
  workflow.layout.nodes[id] = { x: Math.round(at.x), y: Math.round(at.y) };
  return id;
}

function firstValue(input: Input): unknown {
  if ("default" in input) return input.default ?? undefined;
  switch (input.widget?.kind) {
    case "text":
    case "prompt":
      return "";
    case "choice":
      return input.widget.options[0];
    case "flag":
      return false;
  }
}

function freeIds(workflow: Workflow): () => string {
  const numbers = Object.keys(workflow.nodes).filter((id) => /^\d{1,9}$/.test(id));
  let last = Math.max(0, ...numbers.map(Number));
  return () => {
    do last += 1;
    while (own(workflow.nodes, String(last)));
    return String(last);
  };
}

export function remove(workflow: Workflow, items: Items): void {
  const gone = new Set(items.nodes);
  keepNamedInputs(workflow, (text) => !gone.has(targetAt(workflow, text)?.node ?? ""));
  for (const [name, source] of Object.entries(workflow.outputs ?? {})) {
    if (gone.has(isLink(source) ? source.from : source)) delete workflow.outputs?.[name];
  }
  for (const id of gone) {
    delete workflow.nodes[id];
    delete workflow.layout.nodes[id];
  }
  for (const [node, entry] of Object.entries(workflow.nodes)) {
    for (const [input, link] of linksOf(entry)) {
      if (gone.has(link.from)) setInput(workflow, { node, input }, link.otherwise);
    }
  }
  const { layout } = workflow;
  if (items.groups.length) layout.groups = layout.groups.filter((_, index) => !items.groups.includes(index));
  if (items.notes.length) layout.notes = layout.notes.filter((_, index) => !items.notes.includes(index));
}

/** A name that is in use comes to set both inputs. An empty one takes the input's name away. */
export function nameInput(workflow: Workflow, target: Target, name: string): void {
  keepNamedInputs(workflow, (text) => text !== address(target));
  if (!name) return;
  const others = own(workflow.inputs, name);
  workflow.inputs = { ...workflow.inputs, [name]: others ? [others, address(target)].flat() : address(target) };
}

function keepNamedInputs(workflow: Workflow, isKept: (address: string) => boolean): void {
  const named = workflow.inputs ?? {};
  for (const [name, to] of Object.entries(named)) {
    const kept = [to].flat().filter(isKept);
    if (!kept.length) delete named[name];
    else if (kept.length < [to].flat().length) named[name] = kept;
  }
}

/** On for all of them, unless it was on for all of them already. */
export function toggleMode(workflow: Workflow, ids: string[], mode: Mode): void {
  const nodes = ids.flatMap((id) => own(workflow.nodes, id) ?? []);
  const isOn = nodes.every((node) => node.mode === mode);
  for (const node of nodes) {
    if (isOn) delete node.mode;
    else node.mode = mode;
  }
}

export function toggleCollapsed(workflow: Workflow, ids: string[]): void {
  const placements = ids.flatMap((id) => own(workflow.layout.nodes, id) ?? []);
  const isOn = placements.every(({ collapsed }) => collapsed);
  for (const placement of placements) placement.collapsed = isOn ? undefined : true;
}

export function addGroup(workflow: Workflow, around: Items): void {
  const bounds = boundsOf(workflow, around);
  if (bounds) workflow.layout.groups.push({ title: "Group", ...framing(bounds) });
}

/** A workflow of just these items. It keeps their links from the nodes that it leaves out. */
export function extract({ nodes, layout }: Workflow, items: Items): Workflow {
  const chosen = <T>(record: Record<string, T>) =>
    Object.fromEntries(Object.entries(record).filter(([id]) => items.nodes.includes(id)));
  return {
    latentloom: 1,
    nodes: chosen(nodes),
    layout: {
      nodes: chosen(layout.nodes),
      groups: layout.groups.filter((_, index) => items.groups.includes(index)),
      notes: layout.notes.filter((_, index) => items.notes.includes(index)),
    },
  };
}

/** Adds a copy of the fragment under new ids, with its top left corner at `at`, and says what it added. */
export function insert(workflow: Workflow, fragment: Workflow, at: Point, keepsOuterLinks: boolean): Items {
  const nextId = freeIds(workflow);
  const ids = new Map(Object.keys(fragment.nodes).map((id) => [id, nextId()]));
  const outer = new Set(keepsOuterLinks ? Object.keys(workflow.nodes) : []);
  const corner = boundsOf(fragment, allItems(fragment)) ?? at;
  const moved = <T extends Point>(item: T): T => ({
    ...structuredClone(item),
    x: Math.round(item.x - corner.x + at.x),
    y: Math.round(item.y - corner.y + at.y),
  });
  for (const [oldId, id] of ids) {
    const node = structuredClone(fragment.nodes[oldId] as GraphNode);
    workflow.nodes[id] = node;
    for (const [input, link] of linksOf(node)) {
      if (ids.has(link.from) || outer.has(link.from)) link.from = ids.get(link.from) ?? link.from;
      else setInput(workflow, { node: id, input }, link.otherwise);
    }
    workflow.layout.nodes[id] = moved(own(fragment.layout.nodes, oldId) ?? corner);
  }
  const groups = fragment.layout.groups.map((group) => workflow.layout.groups.push(moved(group)) - 1);
  const notes = fragment.layout.notes.map((note) => workflow.layout.notes.push(moved(note)) - 1);
  return { nodes: [...ids.values()], groups, notes };
}
