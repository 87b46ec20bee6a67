/** Starting and stopping jobs. */

import { Problems } from "../dialogs/Problems";
import { SweepForm } from "../dialogs/SweepForm";
import * as api from "../server/api";
import { Refusal } from "../server/http";
import type { Job } from "../server/replies";
import { checkNow, isReady, useChecks } from "../state/checks";
import { amend, current, useDocument } from "../state/document";
import { adoptJobs, mainRunningJob, useJobs } from "../state/jobs";
import { showDialog, toast } from "../state/overlays";
import { advance } from "../workflow/history";
import type { Target, Workflow } from "../workflow/model";
import { seedsIn, withNextSeeds } from "../workflow/seeds";

let lastSubmission: Promise<unknown> = Promise.resolve();

/** The workflow as it is at this moment. Jobs reach the queue in the order in which they were asked for. */
export async function run(isUrgent = false): Promise<void> {
  const document = useDocument.getState();
  const workflow = withNextSeeds(current(), document.spent);
  const spent = seedsIn(workflow);
  useDocument.setState({ history: advance(document.history, workflow), spent });
  const submission = lastSubmission.then(() => submitIfReady(workflow));
  lastSubmission = submission.catch(() => {
    amend(document, (now) => (now.spent === spent ? { spent: document.spent } : {}));
  });
  const job = await submission.catch((error) => explain(error, () => run(isUrgent)));
  if (!job) return;
  adoptJobs(document, [job.id]);
  if (useJobs.getState().paused)
    toast("Queued. The queue is paused.", "plain", { label: "Resume", run: () => api.setPaused(false) });
  if (isUrgent && job.status === "queued") await api.move(job.id, 0).catch(unlessStarted);
}

/** A job would download what it lacks too, but unasked, and with nothing to show for minutes. */
async function submitIfReady(workflow: Workflow): Promise<Job> {
  const { problems, downloads } = await api.check(workflow);
  if (problems[0]) throw new Error(`That workflow was not run: ${problems[0].message}`);
  if (downloads.length) throw new Error("That workflow was not run, since it needs a download.");
  return api.submit(workflow);
}

/** The list of problems says more than a refusal, unless the workflow has been changed meanwhile. */
async function explain(refusal: unknown, retry: () => unknown): Promise<void> {
  await checkNow();
  if (isReady(useChecks.getState())) throw refusal;
  showDialog(<Problems onReady={retry} />);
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
