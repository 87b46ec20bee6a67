/** What can be done with the selected nodes, groups and notes. */

import { editAndSelect, select, selectedWires, selection } from "../canvas/store";
import { bringIntoView, freeSpot } from "../canvas/view";
import { Question } from "../dialogs/Question";
import * as api from "../server/api";
import { current, edit } from "../state/document";
import { showDialog, toast } from "../state/overlays";
import { spelled } from "../ui/keys";
import { arrange } from "../workflow/arrange";
import * as edits from "../workflow/edits";
import { boundsOf, membersOf } from "../workflow/geometry";
import { toJson } from "../workflow/json";
import { allItems, countOf, type Items, type Mode, NO_ITEMS, own, type Point, type Workflow } from "../workflow/model";
import { placed } from "../workflow/placing";
import { bridge } from "../workflow/splicing";

const DUPLICATE_OFFSET = 32;

/** The selection, with all that its groups hold. */
function withMembers(): Items {
  const [workflow, items] = [current(), selection()];
  const groups = workflow.layout.groups.filter((_, index) => items.groups.includes(index));
  const all = [items, ...groups.map((group) => membersOf(workflow, group))];
  return {
    nodes: [...new Set(all.flatMap(({ nodes }) => nodes))],
    groups: [...new Set(all.flatMap(({ groups }) => groups))],
    notes: [...new Set(all.flatMap(({ notes }) => notes))],
  };
}

export function deleteSelected(): void {
  const [items, wires] = [selection(), selectedWires()];
  select(NO_ITEMS);
  edit((workflow) => {
    for (const { data } of wires) if (data) edits.setInput(workflow, data, undefined);
    bridge(workflow, items.nodes);
    edits.remove(workflow, items);
  });
}

export function toggleMode(mode: Mode): void {
  edit((workflow) => edits.toggleMode(workflow, withMembers().nodes, mode));
}

export function toggleCollapsed(): void {
  edit((workflow) => edits.toggleCollapsed(workflow, withMembers().nodes));
}

export function group(): void {
  if (!countOf(selection())) toast(`Select the nodes to group first: ${spelled("$mod+drag")}.`);
  edit((workflow) => edits.addGroup(workflow, selection()));
}

export function colourGroups(color: string | undefined): void {
  edit(({ layout }) => {
    for (const index of selection().groups) Object.assign(layout.groups[index] ?? {}, { color });
  });
}

export function addNote({ x, y }: Point = freeSpot()): void {
  const note = { text: "", x: Math.round(x), y: Math.round(y), width: 240, height: 140 };
  editAndSelect(({ layout }) => ({ ...NO_ITEMS, notes: [layout.notes.push(note) - 1] }));
}

export function rename(items: Items = selection()): void {
  const titled = ({ nodes, layout }: Workflow): { title?: string } | undefined =>
    layout.groups[items.groups[0] ?? -1] ?? layout.notes[items.notes[0] ?? -1] ?? own(nodes, items.nodes[0] ?? "");
  const item = titled(current());
  const setTitle = (text: string) =>
    edit((workflow) =>
      Object.assign(titled(workflow) ?? {}, { title: items.groups.length ? text : text || undefined }),
    );
  if (item)
    showDialog(<Question title="Rename" label="Title" initial={item.title} confirm="Rename" onAnswer={setTitle} />);
}

/** The selection if it is several things, or else everything. */
export function tidy(): void {
  const items = countOf(withMembers()) > 1 ? withMembers() : allItems(current());
  const corner = boundsOf(current(), items);
  if (corner) edit((workflow) => arrange(workflow, items, corner));
  bringIntoView(items);
}

export function duplicate(): void {
  const items = withMembers();
  const corner = boundsOf(current(), items);
  if (!corner) return;
  const [fragment, at] = [
    edits.extract(current(), items),
    { x: corner.x + DUPLICATE_OFFSET, y: corner.y + DUPLICATE_OFFSET },
  ];
  editAndSelect((workflow) => edits.insert(workflow, fragment, at, true));
}

/** The clipboard holds a workflow, so nodes can go to another tab, a message or a file. */
export function copied(): string | undefined {
  return countOf(selection()) ? toJson(edits.extract(current(), withMembers()), 2) : undefined;
}

export function cut(): void {
  select(withMembers());
  deleteSelected();
}

export async function paste(text: string, keepsOuterLinks: boolean): Promise<void> {
  const fragment = placed(await api.convert(new Blob([text])));
  editAndSelect((workflow) => edits.insert(workflow, fragment, freeSpot(), keepsOuterLinks));
}
