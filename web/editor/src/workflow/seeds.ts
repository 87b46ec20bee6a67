/** Seeds move on just before a run, and only once they have been used, so a node shows the seed of its last picture. */

import { produce } from "immer";
import { setInput } from "./edits";
import { asText, parseNumber } from "./json";
import { address, own, type SeedRule, type Target, type Workflow, type WorkflowFile } from "./model";
import { inputAt, type NumberWidget, targetsOf, valueAt } from "./schema";

/** The seeds of the last run, by NODE.INPUT. */
export type Spent = Record<string, string>;

const RANDOM_BITS = 48; // enough never to repeat, and short enough to read

export function ruleOf(workflow: Workflow, { node, input }: Target): SeedRule {
  return own(own(workflow.layout.nodes, node)?.seeds, input) ?? "fixed";
}

export function setRule(workflow: Workflow, { node, input }: Target, rule: SeedRule): void {
  const placement = own(workflow.layout.nodes, node);
  if (placement) placement.seeds = { ...placement.seeds, [input]: rule };
}

export function seedsIn(workflow: WorkflowFile): Spent {
  const seeds = targetsOf(workflow, "seed").map((target) => [address(target), asText(valueAt(workflow, target))]);
  return Object.fromEntries(seeds.filter(([, text]) => /^-?\d+$/.test(text ?? "")));
}

/** The seeds that the next run will change. */
export function dueSeeds(workflow: Workflow, spent: Spent): Target[] {
  return targetsOf(workflow, "seed").filter(
    (target) => ruleOf(workflow, target) !== "fixed" && asText(valueAt(workflow, target)) === spent[address(target)],
  );
}

export function withNextSeeds(workflow: Workflow, spent: Spent): Workflow {
  return produce(workflow, (draft) => {
    for (const target of dueSeeds(workflow, spent)) {
      const widget = inputAt(workflow, target)?.widget as NumberWidget;
      const seed = nextSeed(BigInt(asText(valueAt(workflow, target))), ruleOf(workflow, target), widget);
      setInput(draft, target, parseNumber(String(seed)));
    }
  });
}

export function withFixedSeeds(workflow: Workflow): Workflow {
  return produce(workflow, (draft) => {
    for (const placement of Object.values(draft.layout.nodes)) delete placement.seeds;
  });
}

export function nextSeed(seed: bigint, rule: SeedRule, widget: NumberWidget): bigint {
  const [min, max] = [BigInt(widget.min ?? 0), BigInt(widget.max ?? 2n ** 64n - 1n)];
  const [random = 0n] = crypto.getRandomValues(new BigUint64Array(1));
  const next = {
    fixed: seed,
    increment: seed + 1n,
    decrement: seed - 1n,
    randomize: BigInt.asUintN(RANDOM_BITS, random),
  };
  const range = max - min + 1n;
  return min + ((((next[rule] - min) % range) + range) % range);
}
