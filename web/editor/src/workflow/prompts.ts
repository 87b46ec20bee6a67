/** Which prompt is which, in a workflow whose author did not say. */

import { asText } from "./json";
import { isLink, linksOf, own, type WorkflowFile } from "./model";
import { targetsOf, valueAt } from "./schema";

type Role = "positive" | "negative";

const known = new WeakMap<object, Map<string, Role>>();

/** By node. A prompt that serves as both is positive. */
export function promptRoles(workflow: WorkflowFile): Map<string, Role> {
  const roles = known.get(workflow.nodes) ?? findRoles(workflow);
  known.set(workflow.nodes, roles);
  return roles;
}

function findRoles(workflow: WorkflowFile): Map<string, Role> {
  const links = Object.values(workflow.nodes).flatMap(linksOf);
  const prompts = new Set(targetsOf(workflow, "prompt").map(({ node }) => node));
  const roles = new Map<string, Role>();
  for (const role of ["negative", "positive"] as const) {
    const sources = new Set(links.filter(([input]) => input === role).map(([, { from }]) => from));
    for (const id of sources) {
      const earlier = own(own(workflow.nodes, id)?.inputs, "conditioning");
      if (isLink(earlier)) sources.add(earlier.from);
      if (prompts.has(id)) roles.set(id, role);
    }
  }
  return roles;
}

export function mainPrompt(workflow: WorkflowFile): string {
  const prompts = targetsOf(workflow, "prompt").filter(({ node }) => promptRoles(workflow).get(node) !== "negative");
  return asText(prompts.map((target) => valueAt(workflow, target)).find((value) => value && !isLink(value)));
}
