/** A few words about a job. */

import { useCallback } from "react";
import * as api from "../server/api";
import { useLoaded } from "../ui/useLoaded";
import type { WorkflowFile } from "../workflow/model";
import { mainPrompt } from "../workflow/prompts";
import { seedsIn } from "../workflow/seeds";

export function useSummary(id: string): { prompt: string; seeds: string } | undefined {
  // It is only a label, and the job may have been forgotten meanwhile.
  return useLoaded(useCallback(() => api.workflowOf(id).then(summaryOf, () => undefined), [id]));
}

function summaryOf(workflow: WorkflowFile) {
  const seeds = [...new Set(Object.values(seedsIn(workflow)))].join(", ");
  return { prompt: mainPrompt(workflow) || workflow.description || "", seeds: seeds && `seed ${seeds}` };
}
