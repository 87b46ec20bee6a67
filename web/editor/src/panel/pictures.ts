/** The pictures that jobs made, and a few words about each job. */

import { useCallback } from "react";
import * as api from "../server/api";
import type { Job, JobOutput } from "../server/replies";
import { useLoaded } from "../ui/useLoaded";
import { asText } from "../workflow/json";
import { isLink, linksOf, type WorkflowFile } from "../workflow/model";
import { targetsOf, valueAt } from "../workflow/schema";
import { seedsIn } from "../workflow/seeds";

export interface Picture {
  job: Job;
  output: JobOutput;
}

export function picturesIn(jobs: Job[]): Picture[] {
  return jobs.flatMap((job) => job.outputs.filter(({ type }) => type === "image").map((output) => ({ job, output })));
}

export function useSummary(id: string): { prompt: string; seeds: string } | undefined {
  // It is only a label, and the job may have been forgotten meanwhile.
  return useLoaded(useCallback(() => api.workflowOf(id).then(summaryOf, () => undefined), [id]));
}

function summaryOf(workflow: WorkflowFile) {
  const links = Object.values(workflow.nodes).flatMap(linksOf);
  const negatives = new Set(links.filter(([input]) => input === "negative").map(([, link]) => link.from));
  const prompts = targetsOf(workflow, "prompt").filter(({ node }) => !negatives.has(node));
  const prompt = prompts.map((target) => valueAt(workflow, target)).find((value) => value && !isLink(value));
  const seeds = [...new Set(Object.values(seedsIn(workflow)))].join(", ");
  return { prompt: asText(prompt) || workflow.description || "", seeds: seeds && `seed ${seeds}` };
}
