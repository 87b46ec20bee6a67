/** Bringing the user's files to the inputs that read them. */

import { select } from "../canvas/store";
import { bringIntoView, freeSpot } from "../canvas/view";
import { Picker } from "../dialogs/Picker";
import * as api from "../server/api";
import { current, useDocument } from "../state/document";
import { closeDialog, showDialog, toast } from "../state/overlays";
import { vacancy } from "../workflow/geometry";
import { asText } from "../workflow/json";
import { NO_ITEMS, type Target } from "../workflow/model";
import { nodeTypes, shapeOf, valueAt } from "../workflow/schema";
import { counted, placeOf } from "../workflow/words";
import { choicesAt, set } from "./inputs";
import { add } from "./nodes";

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

/** The node's input that takes an uploaded file, if it has one. */
export function uploadTarget(node: string | undefined): Target | undefined {
  if (node === undefined) return undefined;
  const input = shapeOf(current(), node).inputs.find(({ widget }) => widget?.kind === "file" && widget.is_upload);
  return input && { node, input: input.name };
}

/** Into the one loader that is waiting for a picture, or a new one if there is no loader. Else it asks. */
export async function loadAsInput(picture: File): Promise<void> {
  const givesPictures = (id: string) => shapeOf(current(), id).outputs.some(({ socket }) => /IMAGE|MASK/.test(socket));
  const loaders = Object.keys(current().nodes)
    .filter(givesPictures)
    .flatMap((id) => uploadTarget(id) ?? []);
  const [waiting, ...others] = loaders.filter((target) => !valueAt(current(), target));
  closeDialog();
  if (!loaders.length) return addLoader(picture);
  if (waiting && !others.length) return fill(waiting, picture);
  const choices = loaders.map((target) => ({
    label: placeOf(current(), target),
    detail: asText(valueAt(current(), target)),
    run: () => fill(target, picture),
  }));
  const fresh = { label: "A new Load Image node", run: () => addLoader(picture) };
  showDialog(<Picker title={`Use ${picture.name} in`} choices={[...choices, fresh]} />);
}

async function fill(target: Target, picture: File): Promise<void> {
  await uploadTo(target, [picture]);
  select({ ...NO_ITEMS, nodes: [target.node] });
}

async function addLoader(picture: File): Promise<void> {
  const loader = nodeTypes.get("LoadImage");
  if (!loader) return;
  const image = await api.upload(picture);
  await add(loader, vacancy(current(), loader, freeSpot()), undefined, { image });
  bringIntoView(NO_ITEMS);
}
