/** Saving the open workflow on the server, and exporting it. */

import { Conflict } from "../dialogs/Conflict";
import { Question } from "../dialogs/Question";
import * as api from "../server/api";
import { Refusal } from "../server/http";
import { amend, current, useDocument } from "../state/document";
import { closeDialog, messageOf, showDialog, toast } from "../state/overlays";
import { offerFile } from "../ui/disk";
import { toJson } from "../workflow/json";

export async function exportAs(format: "native" | "api" | "comfy"): Promise<void> {
  const document = format === "native" ? current() : await api.convert(new Blob([toJson(current())]), format);
  const suffix = format === "native" ? "" : `.${format}`;
  offerFile(`${useDocument.getState().name}${suffix}.json`, `${toJson(document, 2)}\n`);
}

export async function save(): Promise<void> {
  const { name, revision } = useDocument.getState();
  return revision ? saveOver(name, revision) : saveAs();
}

export function saveAs(): void {
  const { name, revision } = useDocument.getState();
  const onAnswer = (chosen: string) => saveOver(chosen, chosen === name ? revision : null);
  showDialog(<Question title="Save on the server" label="Name" initial={name} confirm="Save" onAnswer={onAnswer} />);
}

async function saveOver(name: string, replaces: string | null): Promise<void> {
  const document = useDocument.getState();
  try {
    const { revision } = await api.saveWorkflow(name, document.history.present, replaces);
    amend(document, () => ({ name, revision, saved: document.history.present }));
    closeDialog();
    toast(`Saved “${name}”.`);
  } catch (error) {
    if (!(error instanceof Refusal && error.code === "conflict")) throw error;
    const theirs = (await api.savedWorkflows()).find((saved) => saved.name === name);
    if (!theirs) throw error;
    const onReplace = () => saveOver(name, theirs.revision);
    showDialog(<Conflict message={messageOf(error)} theirs={theirs} onReplace={onReplace} onRename={saveAs} />);
  }
}
