/** Putting a node into the wires that are there, and taking one out of them. */

import { addNode, setInput } from "./edits";
import { boxOf, naturalWidth } from "./geometry";
import { linkTo } from "./links";
import { isLink, type Link, linksOf, own, type Target, type Workflow } from "./model";
import { type Input, type NodeType, type Output, outputIndex, type Shape, shapeOf, valueAt } from "./schema";

export type Side = "before" | "after";

/** An input and an output of one type, such as the model that a LoRA takes and gives. */
interface Passage {
  input: Input;
  output: Output;
  index: number;
}

/** One value on its way into or out of a node. */
interface Strand {
  name: string;
  socket: string | null;
  link: Link;
  targets: Target[];
}

const GAP = 56;

const areNamesakes = (a: { name: string }, b: { name: string }) => a.name.toLowerCase() === b.name.toLowerCase();

function bestFor<T extends Input | Strand>(wanted: Input | Output, candidates: T[]): T | undefined {
  const fitting = candidates.filter(({ socket }) => socket === wanted.socket);
  return fitting.find((it) => areNamesakes(it, wanted)) ?? fitting[0];
}

export function passagesOf({ inputs, outputs }: Shape): Passage[] {
  const sockets = inputs.filter(({ widget }) => !widget);
  return outputs.flatMap((output, index) => {
    const input = bestFor(output, sockets);
    return input ? [{ input, output, index }] : [];
  });
}

export function strandsAt(workflow: Workflow, node: string, side: Side): Strand[] {
  const shape = shapeOf(workflow, node);
  if (side === "before") {
    return shape.inputs.flatMap(({ name, socket }) => {
      const link = valueAt(workflow, { node, input: name });
      return isLink(link) ? [{ name, socket, link, targets: [{ node, input: name }] }] : [];
    });
  }
  const leaving = allLinks(workflow).filter(({ link }) => link.from === node);
  return shape.outputs.map((output, index) => ({
    ...output,
    link: linkTo(workflow, node, index),
    targets: leaving.filter(({ link }) => outputIndex(shape, link) === index).map(({ target }) => target),
  }));
}

/** The strands that would go through a node of this shape. */
export function threaded(shape: Shape, strands: Strand[]): [Passage, Strand][] {
  const free = new Set(strands);
  return passagesOf(shape).flatMap((passage) => {
    const strand = bestFor(passage.input, [...free]);
    return strand && free.delete(strand) ? [[passage, strand]] : [];
  });
}

/** Adds a node beside another, with all the wires that it can carry led through it, and gives its id. */
export function splice(workflow: Workflow, beside: string, side: Side, type: NodeType, values = {}): string {
  const pairs = threaded(type, strandsAt(workflow, beside, side));
  const { x, y, width } = boxOf(workflow, beside);
  makeRoom(workflow, side === "before" ? x : x + width, naturalWidth(type) + GAP);
  const id = addNode(workflow, type, { x: side === "before" ? x : x + width + GAP, y }, values);
  for (const [{ input, index }, { link, targets }] of pairs) {
    setInput(workflow, { node: id, input: input.name }, { ...link });
    for (const target of targets) setInput(workflow, target, linkTo(workflow, id, index));
  }
  return id;
}

function makeRoom(workflow: Workflow, line: number, room: number): void {
  const { nodes, notes, groups } = workflow.layout;
  for (const [id, spot] of Object.entries(nodes)) if (spot.x + boxOf(workflow, id).width / 2 > line) spot.x += room;
  for (const note of notes) if (note.x + note.width / 2 > line) note.x += room;
  for (const group of groups) {
    if (group.x > line) group.x += room;
    else if (group.x + group.width > line) group.width += room;
  }
}

/** Leads wires past these nodes, where they only alter a value: a LoRA's model, but not a sampler's latent. */
export function bridge(workflow: Workflow, ids: string[]): void {
  const skipped = new Set(ids);
  const upstream = (link: Link) => {
    const shape = shapeOf(workflow, link.from);
    const passage = passagesOf(shape).find(({ index }) => index === outputIndex(shape, link));
    const name = passage && areNamesakes(passage.input, passage.output) ? passage.input.name : undefined;
    return name && own(own(workflow.nodes, link.from)?.inputs, name);
  };
  for (const { target, link } of allLinks(workflow).filter(({ target }) => !skipped.has(target.node))) {
    let source: unknown = link;
    // No more steps than nodes, since there may be a cycle.
    for (let left = ids.length; left && isLink(source) && skipped.has(source.from); left--) source = upstream(source);
    if (source !== link && isLink(source) && !skipped.has(source.from)) setInput(workflow, target, { ...source });
  }
}

function allLinks({ nodes }: Workflow): { target: Target; link: Link }[] {
  return Object.entries(nodes).flatMap(([node, entry]) =>
    linksOf(entry).map(([input, link]) => ({ target: { node, input }, link })),
  );
}
