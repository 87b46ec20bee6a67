/** The keyboard, the clipboard and dropped files. */

import { tinykeys } from "tinykeys";
import { nodeAround } from "../canvas/elements";
import { selection } from "../canvas/store";
import { attempt, toast, useOverlays } from "../state/overlays";
import { isTyping } from "../ui/keys";
import { type Command, commands } from "./commands";
import { importFile } from "./opening";
import { copied, cut, paste } from "./selection";
import { uploadTarget, uploadTo } from "./uploading";

function isCovered(): boolean {
  const { dialog, menu } = useOverlays.getState();
  return dialog !== null || menu !== null;
}

/** A node that loads a file takes it, if it was aimed at that node alone. Otherwise it is opened as a workflow. */
function receive([file, ...others]: FileList, nodes: (string | undefined)[]): void {
  if (!file) return;
  if (others.length) toast(`Only ${file.name} was taken. Bring one file at a time.`, "error");
  const target = nodes.length === 1 && !/\.json$/i.test(file.name) && uploadTarget(nodes[0]);
  attempt(() => (target ? uploadTo(target, [file]) : importFile(file)));
}

function listenToKeys(): void {
  const handlerOf = (command: Command) => (event: KeyboardEvent) => {
    if (isCovered()) return;
    if (!isTyping(event) || command.worksWhileTyping) {
      event.preventDefault();
      event.stopPropagation(); // or React Flow would take the Enter of Ctrl+Enter as a click on the focused node
      if (!event.repeat || command.repeats) attempt(command.run);
    } else if (event.key === "Escape") {
      (event.target as Element).closest<HTMLElement>(".react-flow__node")?.focus();
    }
  };
  const bindings = Object.values<Command>(commands).flatMap((it) => (it.keys ?? []).map((key) => [key, handlerOf(it)]));
  tinykeys(window, Object.fromEntries(bindings), { capture: true });
}

function listenToClipboard(): void {
  const isOurs = (event: Event) => !isCovered() && !isTyping(event);
  for (const kind of ["copy", "cut"] as const) {
    document.addEventListener(kind, (event) => {
      const text = isOurs(event) && !getSelection()?.toString() && copied();
      if (!text) return;
      event.preventDefault();
      event.clipboardData?.setData("text/plain", text);
      if (kind === "cut") cut();
    });
  }
  let isShiftDown = false; // a paste event does not say
  for (const kind of ["keydown", "keyup"] as const) {
    addEventListener(kind, (event) => {
      isShiftDown = event.shiftKey;
    });
  }
  document.addEventListener("paste", (event) => {
    if (!event.clipboardData || !isOurs(event)) return;
    const [files, text] = [event.clipboardData.files, event.clipboardData.getData("text/plain")];
    if (files.length) receive(files, selection().nodes);
    else if (text.trimStart().startsWith("{")) attempt(() => paste(text, isShiftDown));
  });
}

function listenToDrops(): void {
  addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    if (!event.dataTransfer?.files.length || event.defaultPrevented) return; // a dialog that holds work has turned it away
    event.preventDefault();
    const isFolder = event.dataTransfer.items[0]?.webkitGetAsEntry()?.isDirectory;
    if (isFolder) toast("A folder cannot be dropped. For a dataset, use “Upload a folder” on its node.", "error");
    else receive(event.dataTransfer.files, [nodeAround(event.target)]);
  });
}

export function listen(): void {
  listenToKeys();
  listenToClipboard();
  listenToDrops();
}
