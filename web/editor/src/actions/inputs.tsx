/** What can be done with one input. */

import { Picker } from "../dialogs/Picker";
import { Question } from "../dialogs/Question";
import * as api from "../server/api";
import { current, edit, useDocument } from "../state/document";
import { showDialog, toast } from "../state/overlays";
import { nameInput, setInput } from "../workflow/edits";
import { nameOf, own, type Target } from "../workflow/model";
import { valueAt } from "../workflow/schema";
import { counted, fileSize, labelOf } from "../workflow/words";

export function set(target: Target, value: unknown): void {
  edit((workflow) => setInput(workflow, target, value));
}

export const choicesAt = ({ node, input }: Target) => api.files(own(current().nodes, node)?.type ?? "", input);

export async function chooseFile(target: Target): Promise<void> {
  const choices = (await choicesAt(target)).map(({ name, offer }) => ({
    label: name,
    aside: name === valueAt(current(), target) ? "chosen" : offer ? `${fileSize(offer.megabytes)} download` : undefined,
    detail: offer ? `Licence: ${offer.licence}` : undefined,
    run: () => set(target, name),
  }));
  showDialog(
    <Picker title={`Choose ${labelOf(target.input)}`} choices={choices} whenEmpty="Its folder holds nothing yet." />,
  );
}

/** One file, or the files of a folder. */
export async function uploadTo(target: Target, files: File[]): Promise<void> {
  const { serial } = useDocument.getState();
  const [first] = files;
  if (!first) return;
  const name = first.webkitRelativePath ? await uploadFolder(target, files) : await api.upload(first);
  if (useDocument.getState().serial === serial) set(target, name);
}

/** Under a name that is free, so that it is not mixed with an earlier upload. */
async function uploadFolder(target: Target, files: File[]): Promise<string> {
  const taken = new Set((await choicesAt(target)).map(({ name }) => name));
  const wanted = files[0]?.webkitRelativePath.split("/")[0] ?? "";
  let name = wanted;
  for (let copy = 1; taken.has(name); copy++) name = `${wanted} (${copy})`;
  const shown = files.filter(({ webkitRelativePath }) => !webkitRelativePath.includes("/."));
  toast(`Uploading ${counted(shown.length, "file")}…`);
  for (const file of shown) {
    await api.upload(file, { subfolder: [name, ...file.webkitRelativePath.split("/").slice(1, -1)].join("/") });
  }
  return name;
}

export function askForName(target: Target): void {
  const onAnswer = (name: string) => {
    if (!/^([a-z]\w*)?$/i.test(name))
      throw new Error("A name starts with a letter, and holds only letters, digits and _.");
    edit((workflow) => nameInput(workflow, target, name));
  };
  showDialog(
    <Question
      title="Name this input"
      label="Name"
      advice="The command line, Python and the API can then set it by this name. Inputs that share a name are set together."
      initial={nameOf(current(), target) ?? target.input}
      confirm="Name it"
      onAnswer={onAnswer}
    />,
  );
}
