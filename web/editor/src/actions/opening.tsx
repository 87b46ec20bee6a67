/** Putting another workflow on the canvas. */

import { Picker } from "../dialogs/Picker";
import * as api from "../server/api";
import type { Job } from "../server/replies";
import { type Facts, isUnsaved, open, useDocument } from "../state/document";
import { type Draft, isAtRisk, resume } from "../state/drafts";
import { remember } from "../state/jobs";
import { closeDialog, messageOf, showDialog, toast } from "../state/overlays";
import { type Picture, placeInBatch, workflowBehind } from "../state/pictures";
import { askForFiles } from "../ui/disk";
import { parseJson } from "../workflow/json";
import { EMPTY, type Workflow, type WorkflowFile } from "../workflow/model";
import { placed } from "../workflow/placing";
import { withFixedSeeds } from "../workflow/seeds";
import { listWhatIsMissing } from "./mending";
import { loadAsInput } from "./uploading";

const MODEL = /\.(safetensors|sft|ckpt|pth?|gguf)$/i;

/** Says what the new one lacks. Unsaved work stays behind as a draft. */
async function switchTo(replace: () => void): Promise<void> {
  if (isAtRisk() && !confirm("The browser cannot keep your unsaved changes. Discard them?")) return;
  const isKept = isUnsaved(useDocument.getState()) && !isAtRisk();
  replace();
  closeDialog();
  if (isKept) toast("Your unsaved changes are kept as a draft, under Open.");
  await listWhatIsMissing();
}

const show = (workflow: Workflow, facts: Partial<Facts>) => switchTo(() => open(workflow, facts));

export const openEmpty = () => show(EMPTY, {});
export const openDraft = (draft: Draft) => switchTo(() => resume(draft));

export async function openSaved(name: string): Promise<void> {
  const { file, revision } = await api.savedWorkflow(name);
  await show(placed(await api.convert(file)), { name, revision });
}

/** With its seeds fixed, so that running it gives the same again. */
async function restore(file: WorkflowFile, job: Job, name: string): Promise<void> {
  remember([job]);
  await show(withFixedSeeds(placed(file)), { name: stem(name), jobs: [job.id] });
}

export const openJob = async (job: Job, name: string) => restore(await api.workflowOf(job.id), job, name);

export async function openPicture(picture: Picture): Promise<void> {
  const { job, output } = picture;
  const { workflow, isAlone } = await workflowBehind(picture);
  await restore(workflow, job, output.name);
  const whole = { label: "Open the whole batch", run: () => openJob(job, output.name) };
  if (isAlone) toast(`This makes only ${placeInBatch(picture)}.`, "plain", whole);
}

export async function openTemplate(name: string): Promise<void> {
  const template = (await api.templates()).find((it) => it.name === name);
  if (template) await show(placed(template.workflow), { name });
}

export async function chooseTemplate(): Promise<void> {
  const choices = (await api.templates()).map(({ name, workflow }) => ({
    label: name,
    detail: workflow.description,
    run: () => show(placed(workflow), { name }),
  }));
  showDialog(<Picker title="Templates" choices={choices} />);
}

export async function importFile(given?: File): Promise<void> {
  const [file] = given ? [given] : await askForFiles({ accept: ".json,image/*" });
  if (!file) return;
  if (MODEL.test(file.name)) throw new Error(`Put ${file.name} in the models folder, and choose it in a loader.`);
  const isPicture = file.type.startsWith("image/");
  try {
    await show(placed(await api.convert(file)), { name: stem(file.name) });
  } catch (error) {
    const instead = isPicture ? { label: "Use it as an input", run: () => loadAsInput(file) } : undefined;
    return toast(`Cannot open ${file.name}. ${messageOf(error)}`, "error", instead);
  }
  if (!isPicture) await reportOmissions(file).catch(() => {}); // such as for UTF-16, which only the server reads
}

async function reportOmissions(file: File): Promise<void> {
  const { notices } = await api.check(parseJson(await file.text()));
  const lines = notices.map(
    ({ node, input, message }) => `${[node && `node ${node}`, input].filter(Boolean).join(", ")}: ${message}`,
  );
  if (lines.length) toast(`Left out of ${file.name}:\n${lines.join("\n")}`);
}

const stem = (name: string) => name.replace(/_?\.\w+$/, "") || "Untitled";
