/** What each menu offers. */

import { selection } from "../canvas/store";
import { setScrolling, setTheme, THEMES, useAppearance } from "../state/appearance";
import { current, edit } from "../state/document";
import type { Action } from "../state/overlays";
import { nameInput } from "../workflow/edits";
import { countOf, isLink, nameOf, own, type Point } from "../workflow/model";
import { type Input, nodeTypes } from "../workflow/schema";
import { commands } from "./commands";
import { askForName, set } from "./inputs";
import { searchNodes } from "./nodes";
import { sweep } from "./running";
import { addNote, colourGroups } from "./selection";

const GROUP_COLOURS = { Grey: undefined, Blue: "#3f8fd6", Green: "#3fa66b", Amber: "#d69a2d", Red: "#d6595f" };

const when = (condition: unknown, ...actions: Action[]) => (condition ? actions : []);

export function workflowMenu(): Action[][] {
  const { empty, templates, open, save, saveAs, importFile, exportFile, exportComfy, exportApi, copyAs } = commands;
  return [[empty, templates, open], [save, saveAs], [importFile, exportFile, exportComfy, exportApi], [copyAs]];
}

export function preferencesMenu(): Action[][] {
  const labels = { system: "The system's colours", light: "Light", dark: "Dark" };
  const { theme, scrolling } = useAppearance.getState();
  return [
    THEMES.map((name) => ({ label: labels[name], isChecked: name === theme, run: () => setTheme(name) })),
    [
      { label: "Scroll to zoom, for a mouse", isChecked: scrolling === "zooms", run: () => setScrolling("zooms") },
      { label: "Scroll to pan, for a trackpad", isChecked: scrolling === "pans", run: () => setScrolling("pans") },
    ],
  ];
}

export function canvasMenu(at: Point): Action[][] {
  return [
    [
      { ...commands.addNode, run: () => searchNodes(at) },
      { ...commands.addNote, run: () => addNote(at) },
    ],
    [commands.selectAll, commands.tidy, commands.fit],
  ];
}

export function selectionMenu(): Action[][] {
  const items = selection();
  const { nodes, layout } = current();
  const isEvery = (test: (id: string) => unknown) => items.nodes.length > 0 && items.nodes.every(test);
  return [
    when(items.nodes.length === 1, commands.insertBefore, commands.insertAfter),
    [...when(countOf(items) === 1, commands.rename), commands.duplicate, commands.group],
    when(
      items.nodes.length || items.groups.length,
      { ...commands.bypass, isChecked: isEvery((id) => own(nodes, id)?.mode === "bypassed") },
      { ...commands.mute, isChecked: isEvery((id) => own(nodes, id)?.mode === "muted") },
      { ...commands.collapse, isChecked: isEvery((id) => own(layout.nodes, id)?.collapsed) },
    ),
    when(
      items.groups.length,
      ...Object.entries(GROUP_COLOURS).map(([label, it]) => ({ label, run: () => colourGroups(it) })),
    ),
    [commands.remove],
  ];
}

export function inputMenu(node: string, input: Input): Action[][] {
  const target = { node, input: input.name };
  const { type = "", inputs, choices } = own(current().nodes, node) ?? {};
  const given = own(inputs, input.name);
  const name = nameOf(current(), target);
  const isTyped = input.widget && !isLink(given);
  const isDeclared = nodeTypes.get(type)?.inputs.includes(input);
  const clearing = isLink(given)
    ? "Disconnect"
    : !isDeclared
      ? "Remove"
      : "default" in input
        ? "Reset to default"
        : "Clear";
  return [
    [
      ...when(isTyped, { label: "Sweep…", run: () => sweep(target) }),
      ...when(isTyped && input.widget?.kind === "prompt", {
        label: "Read {a|b} and // comments",
        isChecked: choices,
        run: () => edit(({ nodes }) => Object.assign(own(nodes, node) ?? {}, { choices: !choices })),
      }),
    ],
    [
      ...when(isTyped, {
        label: name ? `Rename input “${name}”…` : "Make it a named input…",
        run: () => askForName(target),
      }),
      ...when(name, { label: "Remove its name", run: () => edit((workflow) => nameInput(workflow, target, "")) }),
    ],
    [
      ...when(input.socket, { label: "Connect…", run: () => searchNodes(undefined, { node, input }) }),
      { label: clearing, isDisabled: given === undefined, run: () => set(target, undefined) },
    ],
  ];
}
