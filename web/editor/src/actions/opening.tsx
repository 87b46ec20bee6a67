/** Putting another workflow on the canvas. */

import { freeSpot } from "../canvas/view";
import { Picker } from "../dialogs/Picker";
import { isMissing, Problems } from "../dialogs/Problems";
import * as api from "../server/api";
import type { Job } from "../server/replies";
import { checkNow, useChecks } from "../state/checks";
import { type Facts, isUnsaved, open, useDocument } from "../state/document";
import { type Draft, isAtRisk, resume } from "../state/drafts";
import { remember } from "../state/jobs";
import { closeDialog, messageOf, showDialog, toast } from "../state/overlays";
import { askForFiles } from "../ui/disk";
import { parseJson } from "../workflow/json";
import { EMPTY, type Workflow } from "../workflow/model";
import { placed } from "../workflow/placing";
import { nodeTypes } from "../workflow/schema";
import { withFixedSeeds } from "../workflow/seeds";
import { add } from "./nodes";

/** Says what the new one lacks. Unsaved work stays behind as a draft. */
async function switchTo(replace: () => void): Promise<void> {
  if (isAtRisk() && !confirm("The browser cannot keep your unsaved changes. Discard them?")) return;
  const isKept = isUnsaved(useDocument.getState()) && !isAtRisk();
  replace();
  closeDialog();
  if (isKept) toast("Your unsaved changes are kept as a draft, under Open.");
  await checkNow().catch(() => {});
  const { problems, downloads } = useChecks.getState();
  if (downloads.length || problems.some(isMissing)) showDialog(<Problems />);
}

const show = (workflow: Workflow, facts: Partial<Facts>) => switchTo(() => open(workflow, facts));

export const openEmpty = () => show(EMPTY, {});
export const openDraft = (draft: Draft) => switchTo(() => resume(draft));

export async function openSaved(name: string): Promise<void> {
  const { file, revision } = await api.savedWorkflow(name);
  await show(placed(await api.convert(file)), { name, revision });
}

/** With its seeds fixed, so that running it gives that picture again. */
export async function openJob(job: Job, name: string): Promise<void> {
  const workflow = withFixedSeeds(placed(await api.workflowOf(job.id)));
  remember([job]);
  await show(workflow, { name: stem(name), jobs: [job.id] });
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
  const isPicture = file.type.startsWith("image/");
  try {
    await show(placed(await api.convert(file)), { name: stem(file.name) });
  } catch (error) {
    const instead = isPicture ? { label: "Use it as an input", run: () => addLoaderOf(file) } : undefined;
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

async function addLoaderOf(picture: File): Promise<void> {
  const loader = nodeTypes.get("LoadImage");
  if (loader) await add(loader, freeSpot(), undefined, { image: await api.upload(picture) });
}

const stem = (name: string) => name.replace(/_?\.\w+$/, "") || "Untitled";
