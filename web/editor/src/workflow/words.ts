/** Names and quantities, for people. */

import { own, type Target, type WorkflowFile } from "./model";
import { promptRoles } from "./prompts";

/** CLIPTextEncode is "CLIP Text Encode", and KSampler stays whole. */
export function spaced(type: string): string {
  return type.replace(/(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])/g, " ");
}

const isWord = (id: string) => /^[a-z][a-z_ ]{3,}$/.test(id);

/** An id that is a word, such as "negative", says more than a type, and so does what a prompt is used for. */
export function titleOf(workflow: WorkflowFile, id: string): string {
  const { title, type = id } = own(workflow.nodes, id) ?? {};
  const role = promptRoles(workflow).get(id);
  return title || (isWord(id) ? capitalised(labelOf(id)) : role ? `${capitalised(role)} prompt` : spaced(type));
}

export function capitalised(text: string): string {
  return text.replace(/^./, (first) => first.toUpperCase());
}

export function labelOf(name: string): string {
  return name.replaceAll("_", " ").toLowerCase();
}

/** With the id where the title does not give it, since two nodes may be called the same. */
export function placeOf(workflow: WorkflowFile, { node, input }: Target): string {
  return `${titleOf(workflow, node)}${isWord(node) ? "" : ` #${node}`} › ${labelOf(input)}`;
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
