/** Every command, once: the keyboard, the menus, the buttons and the help all read this table. */

import { select, selection, useCanvas } from "../canvas/store";
import { bringIntoView } from "../canvas/view";
import { CopyAs } from "../dialogs/CopyAs";
import { Library } from "../dialogs/Library";
import { Shortcuts } from "../dialogs/Shortcuts";
import { togglePanel } from "../state/appearance";
import { recheck } from "../state/checks";
import { current, redoEdit, undoEdit } from "../state/document";
import { type Action, showDialog } from "../state/overlays";
import { allItems, NO_ITEMS } from "../workflow/model";
import { searchInsertions, searchNodes } from "./nodes";
import * as opening from "./opening";
import { cancel, run } from "./running";
import * as saving from "./saving";
import * as selected from "./selection";

export interface Command extends Action {
  worksWhileTyping?: boolean;
  /** While its keys are held down. */
  repeats?: boolean;
}

const command = (label: string, run: () => unknown, ...keys: string[]): Command => ({ label, run: () => run(), keys });
const anywhere = (it: Command): Command => ({ ...it, worksWhileTyping: true });
const repeating = (it: Command): Command => ({ ...it, repeats: true });
const flow = () => useCanvas.getState().flow;

export const commands = {
  run: anywhere(command("Run", run, "$mod+Enter")),
  runNext: anywhere(command("Run ahead of the queue", () => run(true), "$mod+Shift+Enter")),
  cancel: anywhere(command("Cancel the running job", cancel, "$mod+Alt+Enter")),

  empty: command("New", opening.openEmpty),
  templates: command("Templates…", opening.chooseTemplate, "t"),
  open: command("Open…", () => showDialog(<Library />), "w"),
  save: anywhere(command("Save", saving.save, "$mod+s")),
  saveAs: anywhere(command("Save as…", saving.saveAs, "$mod+Shift+s")),
  importFile: anywhere(command("Import a file or picture…", opening.importFile, "$mod+o")),
  exportFile: command("Export", () => saving.exportAs("native")),
  exportComfy: command("Export for ComfyUI", () => saving.exportAs("comfy")),
  exportApi: command("Export in ComfyUI's API format", () => saving.exportAs("api")),
  copyAs: command("Copy as curl, Python or CLI…", () => showDialog(<CopyAs />)),

  addNode: command("Add a node…", searchNodes, "n", "$mod+k"),
  insertBefore: command("Insert a node before…", () => searchInsertions("before"), "Shift+i"),
  insertAfter: command("Insert a node after…", () => searchInsertions("after"), "i"),
  addNote: command("Add a note", selected.addNote, "Shift+n"),
  undo: repeating(anywhere(command("Undo", undoEdit, "$mod+z"))),
  redo: repeating(anywhere(command("Redo", redoEdit, "$mod+Shift+z", "$mod+y"))),
  selectAll: command("Select all", () => select(allItems(current())), "$mod+a"),
  selectNone: command("Select nothing", () => select(NO_ITEMS), "Escape"),
  rename: command("Rename…", selected.rename, "F2"),
  duplicate: command("Duplicate", selected.duplicate, "$mod+d"),
  remove: command("Delete", selected.deleteSelected, "Delete", "Backspace"),
  bypass: command("Bypass", () => selected.toggleMode("bypassed"), "$mod+b"),
  mute: command("Mute", () => selected.toggleMode("muted"), "Control+m"), // on a Mac, ⌘M hides the window
  collapse: command("Collapse", selected.toggleCollapsed, "Alt+KeyC"),
  group: command("Group", selected.group, "$mod+g"),

  tidy: command("Arrange", selected.tidy, "l"),
  fit: command("Fit to view", () => bringIntoView(selection()), "."),
  zoomIn: repeating(command("Zoom in", () => flow()?.zoomIn(), "Alt+Equal")),
  zoomOut: repeating(command("Zoom out", () => flow()?.zoomOut(), "Alt+Minus")),
  panel: command("Queue and gallery", togglePanel, "q"),
  refresh: command("Look for models again", recheck, "r"),
  help: command(
    "Keyboard shortcuts",
    () => showDialog(<Shortcuts commands={Object.values<Command>(commands)} />),
    "Shift+?",
  ),
} satisfies Record<string, Command>;
