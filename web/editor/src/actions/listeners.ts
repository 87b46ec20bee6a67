/** The keyboard, the clipboard and dropped files. */

import { tinykeys } from "tinykeys";
import { attempt, useOverlays } from "../state/overlays";
import { isTyping } from "../ui/keys";
import { type Command, commands } from "./commands";
import { importFile } from "./opening";
import { copied, cut, paste } from "./selection";

function isCovered(): boolean {
  const { dialog, menu } = useOverlays.getState();
  return dialog !== null || menu !== null;
}

function listenToKeys(): void {
  const handlerOf = (command: Command) => (event: KeyboardEvent) => {
    if (isCovered()) return;
    if (!isTyping(event) || command.worksWhileTyping) {
      event.preventDefault();
      event.stopPropagation(); // or React Flow would take the Enter of Ctrl+Enter as a click on the focused node
      attempt(command.run);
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
    const [file, text] = [event.clipboardData?.files[0], event.clipboardData?.getData("text/plain")];
    if (!isOurs(event)) return;
    if (file) attempt(() => importFile(file));
    else if (text?.trimStart().startsWith("{")) attempt(() => paste(text, isShiftDown));
  });
}

function listenToDrops(): void {
  addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    const file = event.dataTransfer?.files[0];
    if (!file || event.defaultPrevented) return; // a node has taken it
    event.preventDefault();
    attempt(() => importFile(file));
  });
}

export function listen(): void {
  listenToKeys();
  listenToClipboard();
  listenToDrops();
}
