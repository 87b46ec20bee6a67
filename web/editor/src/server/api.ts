/** The server's routes, one function each. */

import type { WorkflowFile } from "../workflow/model";
import type { NodeType } from "../workflow/schema";
import { call, Refusal, request, signed, withQuery } from "./http";
import type * as Reply from "./replies";

const WORKFLOW_BYTES = 32 << 20;
const UPLOAD_BYTES = 256 << 20;
const JOBS_IN_A_PAGE = "60";

export const nodeTypes = () => call<NodeType[]>("GET", "/studio/nodes");
export const opening = () => call<Reply.Opening>("GET", "/studio/opening");
export const templates = () => call<Reply.Template[]>("GET", "/studio/templates");
export const files = (type: string, input: string) =>
  call<Reply.FileChoice[]>("GET", withQuery("/studio/files", { type, input }));

export const check = (workflow: object, signal?: AbortSignal) =>
  call<Reply.Check>("POST", "/studio/check", { workflow }, signal);
export const plan = (workflow: object, signal: AbortSignal) =>
  call<Reply.Verdict[] | null>("POST", "/studio/plan", { workflow }, signal);
export const tokens = (workflow: object, signal: AbortSignal) =>
  call<Reply.TokenCount[]>("POST", "/studio/tokens", { workflow }, signal);

export async function convert<T = WorkflowFile>(file: Blob, to: "native" | "api" | "comfy" = "native"): Promise<T> {
  refuseAbove(file.type.startsWith("image/") ? UPLOAD_BYTES : WORKFLOW_BYTES, file);
  return call<T>("POST", withQuery("/v1/convert", { to }), file);
}

export const savedWorkflows = () => call<Reply.SavedWorkflow[]>("GET", "/studio/workflows");
export const saveWorkflow = (name: string, workflow: WorkflowFile, replaces: string | null) =>
  call<{ revision: string }>("PUT", withQuery("/studio/workflow", { name }), { workflow, replaces });
export const deleteWorkflow = ({ name, revision }: Reply.SavedWorkflow) =>
  call("DELETE", withQuery("/studio/workflow", { name, revision }));

export async function savedWorkflow(name: string): Promise<{ file: Blob; revision: string | null }> {
  const response = await request("GET", withQuery("/studio/workflow", { name }));
  return { file: await response.blob(), revision: response.headers.get("ETag")?.split('"')[1] ?? null };
}

export const transfers = () => call<Reply.Transfer[]>("GET", "/studio/downloads");
export const download = ({ folder, name }: Reply.Offer) =>
  call<Reply.Transfer[]>("POST", "/studio/downloads", { folder, name });

const job = (id: string) => `/v1/jobs/${encodeURIComponent(id)}`;
export const submit = (workflow: WorkflowFile) => call<Reply.Job>("POST", "/v1/jobs", { workflow });
export const workflowOf = (id: string) => call<WorkflowFile>("GET", `${job(id)}/workflow`);
export const cancel = (id: string) => call("POST", `${job(id)}/cancel`);
export const move = (id: string, position: number) => call("POST", `${job(id)}/move`, { position });
export const setPaused = (isPaused: boolean) => call("POST", `/v1/queue/${isPaused ? "pause" : "resume"}`);
export const clearQueue = () => call("POST", "/queue", { clear: true });
export const jobs = (status: Reply.Job["status"], cursor?: number) =>
  call<Reply.JobPage>(
    "GET",
    withQuery("/v1/jobs", { status, limit: JOBS_IN_A_PAGE, ...(cursor && { cursor: `${cursor}` }) }),
  );

export const startSweep = (workflow: WorkflowFile, sweep: Record<string, unknown>) =>
  call<Reply.Sweep>("POST", "/v1/sweeps", { workflow, sweep });
export const sweep = (id: string) => call<Reply.Sweep>("GET", `/v1/sweeps/${encodeURIComponent(id)}`);
export const cancelSweep = ({ urls }: Reply.Sweep) => call("POST", urls.cancel);

/** The name under which the server keeps it, which differs if another file has the name already. */
export async function upload(file: File, fields: Record<string, string> = {}, route = "image"): Promise<string> {
  refuseAbove(UPLOAD_BYTES, file);
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.set(name, value);
  form.set("image", file, file.name);
  const { name, subfolder } = await call<{ name: string; subfolder: string }>("POST", `/upload/${route}`, form);
  return subfolder ? `${subfolder}/${name}` : name;
}

export const uploadMask = (mask: File, original: string) =>
  upload(mask, { original_ref: JSON.stringify({ filename: original, type: "input" }) }, "mask");

export async function fileOf({ url, name }: Reply.JobOutput): Promise<File> {
  const blob = await (await request("GET", url)).blob();
  return new File([blob], name, { type: blob.type });
}

export const inputUrl = (filename: string) => withQuery("/view", { filename, type: "input" });
export const thumbnailUrl = (viewUrl: string) => signed(viewUrl.replace(/^\/view/, "/studio/thumbnail"));

/** Before it is sent, since a browser reports an upload that is refused halfway as a lost connection. */
function refuseAbove(limit: number, file: Blob): void {
  if (file.size > limit) throw new Refusal("too_large", `That file is larger than the limit of ${limit >> 20} MB.`);
}
