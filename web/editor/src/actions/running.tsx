/** Starting and stopping jobs. */

import { Problems } from "../dialogs/Problems";
import { SweepForm } from "../dialogs/SweepForm";
import * as api from "../server/api";
import { Refusal } from "../server/http";
import { checkNow, useChecks } from "../state/checks";
import { adoptJobs, amend, current, useDocument } from "../state/document";
import { mainRunningJob, useJobs } from "../state/jobs";
import { showDialog, toast } from "../state/overlays";
import { advance } from "../workflow/history";
import type { Target } from "../workflow/model";
import { seedsIn, withNextSeeds } from "../workflow/seeds";

/** A job would download what it lacks too, but unasked, and with nothing to show for minutes. */
async function isReady(then: () => unknown): Promise<boolean> {
  await checkNow().catch(() => {}); // offline, as submitting will say
  const { problems, downloads } = useChecks.getState();
  if (problems.length || downloads.length) showDialog(<Problems onReady={then} />);
  return !problems.length && !downloads.length;
}

export async function run(isUrgent = false): Promise<void> {
  if (!(await isReady(() => run(isUrgent)))) return;
  const document = useDocument.getState();
  const workflow = withNextSeeds(current(), document.spent);
  useDocument.setState({ history: advance(document.history, workflow), spent: seedsIn(workflow) });
  const job = await api.submit(workflow).catch((error) => {
    amend(document, () => ({ spent: document.spent }));
    throw error;
  });
  adoptJobs(document, [job.id]);
  if (useJobs.getState().paused)
    toast("Queued. The queue is paused.", "plain", { label: "Resume", run: () => api.setPaused(false) });
  if (isUrgent && job.status === "queued") await api.move(job.id, 0).catch(unlessStarted);
}

export function sweep(target: Target): void {
  const ask = () => showDialog(<SweepForm first={target} />);
  if (useChecks.getState().downloads.length) showDialog(<Problems onReady={ask} />);
  else ask();
}

function unlessStarted(error: unknown): void {
  if (!(error instanceof Refusal && error.code === "conflict")) throw error;
}

export async function cancel(): Promise<void> {
  const running = mainRunningJob(useJobs.getState());
  if (running) await api.cancel(running.id);
}
