/** How long the running job has to go. */

import { useRef } from "react";
import type { Job } from "../server/replies";
import { useJobs } from "../state/jobs";
import { own } from "../workflow/model";

/** The running node's remaining steps at their pace so far, plus what the later nodes took when they last ran. */
export function useSecondsLeft(job: Job): number | undefined {
  const { current_node: node, step, steps } = job.progress ?? {};
  // The pace is measured from the first step that was seen, which leaves out the loading of the model.
  const pace = useRef<{ key: string; firstStep: number; since: number; step: number; until: number }>(undefined);
  if (!step || !steps) return undefined;
  const [key, now] = [`${job.id} ${node} ${steps}`, performance.now() / 1000];
  if (pace.current?.key !== key || step < pace.current.step)
    pace.current = { key, firstStep: step, since: now, step, until: now };
  else if (step > pace.current.step) pace.current = { ...pace.current, step, until: now };
  const { firstStep, since, until } = pace.current;
  return step === firstStep ? undefined : ((steps - step) * (until - since)) / (step - firstStep) + secondsAfter(job);
}

function secondsAfter(job: Job): number {
  const { finished } = useJobs.getState();
  const later = Object.entries(job.nodes).filter(([, { status }]) => status === "not_run");
  const lastTimes = later.map(([id, { class_type }]) => {
    const reports = finished.map(({ nodes }) => own(nodes, id));
    return reports.find((report) => report?.class_type === class_type && report.seconds !== null)?.seconds ?? 0;
  });
  return lastTimes.reduce((sum, seconds) => sum + seconds, 0);
}
