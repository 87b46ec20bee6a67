/** The pictures that jobs made. */

import * as api from "../server/api";
import type { Job, JobOutput } from "../server/replies";
import type { WorkflowFile } from "../workflow/model";

export interface Picture {
  job: Job;
  output: JobOutput;
}

export function picturesIn(jobs: Job[]): Picture[] {
  return jobs.flatMap((job) => job.outputs.filter(({ type }) => type === "image").map((output) => ({ job, output })));
}

/** Such as "picture 6 of 8", if it is one of several. */
export function placeInBatch({ job, output }: Picture): string | undefined {
  const batch = job.outputs.filter(({ node_id }) => node_id === output.node_id).map(({ url }) => url);
  return batch.length > 1 ? `picture ${batch.indexOf(output.url) + 1} of ${batch.length}` : undefined;
}

/** One of a batch carries a workflow that makes it alone. If its file has gone, there is still the job's. */
export async function workflowBehind(picture: Picture): Promise<{ workflow: WorkflowFile; isAlone: boolean }> {
  const carried =
    placeInBatch(picture) &&
    (await api
      .fileOf(picture.output)
      .then(api.convert)
      .catch(() => undefined));
  return { workflow: carried || (await api.workflowOf(picture.job.id)), isAlone: Boolean(carried) };
}
