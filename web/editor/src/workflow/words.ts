/** Names and quantities, for people. */

import { type GraphNode, own, type Target, type WorkflowFile } from "./model";

/** CLIPTextEncode is "CLIP Text Encode", and KSampler stays whole. */
export function spaced(type: string): string {
  return type.replace(/(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])/g, " ");
}

/** An id that is a word, such as "negative", says more than a type. */
export function titleOf(id: string, node: GraphNode): string {
  if (node.title) return node.title;
  return /^[a-z][a-z_ ]{3,}$/.test(id) ? labelOf(id).replace(/^./, (first) => first.toUpperCase()) : spaced(node.type);
}

export function labelOf(name: string): string {
  return name.replaceAll("_", " ").toLowerCase();
}

export function placeOf(workflow: WorkflowFile, { node, input }: Target): string {
  return `${titleOf(node, own(workflow.nodes, node) ?? { type: node })} › ${labelOf(input)}`;
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function duration(seconds: number): string {
  if (seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

export function fileSize(megabytes: number): string {
  return megabytes < 1000 ? `${Math.round(megabytes)} MB` : `${(megabytes / 1000).toFixed(1)} GB`;
}

export function moment(milliseconds: number): string {
  return new Date(milliseconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}
