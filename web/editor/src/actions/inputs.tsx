/** What can be done with one input. */

import { Picker } from "../dialogs/Picker";
import { Question } from "../dialogs/Question";
import * as api from "../server/api";
import { current, edit } from "../state/document";
import { showDialog } from "../state/overlays";
import { nameInput, setInput } from "../workflow/edits";
import { nameOf, own, type Target } from "../workflow/model";
import { valueAt } from "../workflow/schema";
import { fileSize, labelOf } from "../workflow/words";

export function set(target: Target, value: unknown): void {
  edit((workflow) => setInput(workflow, target, value));
}

export const choicesAt = ({ node, input }: Target) => api.files(own(current().nodes, node)?.type ?? "", input);

export async function chooseFile(target: Target, take = (name: string): unknown => set(target, name)): Promise<void> {
  const choices = (await choicesAt(target)).map(({ name, offer }) => ({
    label: name,
    aside: name === valueAt(current(), target) ? "chosen" : offer ? `${fileSize(offer.megabytes)} download` : undefined,
    detail: offer ? `Licence: ${offer.licence}` : undefined,
    run: () => take(name),
  }));
  showDialog(
    <Picker title={`Choose ${labelOf(target.input)}`} choices={choices} whenEmpty="Its folder holds nothing yet." />,
  );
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
