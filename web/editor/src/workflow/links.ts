/** The ends of links, and joining them. */

import { setInput } from "./edits";
import { type Link, own, type Workflow } from "./model";
import { fits, type Input, nodeTypes, type Output, type Shape } from "./schema";

/** One end of a link. */
export type End = { node: string; input: Input } | { node: string; output: Output; index: number };

export function endsOf(node: string, { inputs, outputs }: Shape): End[] {
  return [...inputs.map((input) => ({ node, input })), ...outputs.map((output, index) => ({ node, output, index }))];
}

export function suits(a: End, b: End): boolean {
  if ("input" in a) return "output" in b && suits(b, a);
  return "input" in b && a.node !== b.node && fits(a.output, b.input);
}

export function join(workflow: Workflow, a: End, b: End): void {
  const [from, to] = "output" in a ? [a, b] : [b, a];
  if ("output" in from && "input" in to) {
    setInput(workflow, { node: to.node, input: to.input.name }, linkTo(workflow, from.node, from.index));
  }
}

/** By name where that is unambiguous, since names are what people read in a file. */
export function linkTo(workflow: Workflow, from: string, index: number): Link {
  const names = nodeTypes.get(own(workflow.nodes, from)?.type ?? "")?.outputs.map(({ name }) => name.toLowerCase());
  const name = names?.[index];
  if (names?.length === 1) return { from };
  return { from, output: name && names.indexOf(name) === index ? name : index };
}
