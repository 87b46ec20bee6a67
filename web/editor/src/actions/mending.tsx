/** Dealing with the node types and files that a workflow names and this server lacks. */

import { Problems } from "../dialogs/Problems";
import type { Problem } from "../server/replies";
import { checkNow, useChecks } from "../state/checks";
import { current, edit } from "../state/document";
import { showDialog, useOverlays } from "../state/overlays";
import { setInput } from "../workflow/edits";
import { asText } from "../workflow/json";
import { own, type Target } from "../workflow/model";
import { inputAt, nodeTypes, shapeOf, valueAt } from "../workflow/schema";
import { passagesOf } from "../workflow/splicing";
import { chooseFile } from "./inputs";

export interface MissingFile {
  folder: string;
  name: string;
  /** Every input that names it. */
  targets: [Target, ...Target[]];
}

export function missingType({ node }: Problem): string | undefined {
  const type = own(current().nodes, node ?? "")?.type;
  return type === undefined || nodeTypes.has(type) ? undefined : type;
}

export function missingFiles(problems: Problem[]): MissingFile[] {
  const files = new Map<string, MissingFile>();
  for (const { code, node, input } of problems) {
    if (code !== "value_not_in_list" || node === null || input === null) continue;
    const target = { node, input };
    const widget = inputAt(current(), target)?.widget;
    if (!widget || !("folder" in widget)) continue;
    const [folder, name] = [widget.folder, asText(valueAt(current(), target))];
    const others = files.get(`${folder}/${name}`)?.targets;
    files.set(`${folder}/${name}`, { folder, name, targets: others ? [...others, target] : [target] });
  }
  return [...files.values()];
}

export const isMissing = (problem: Problem) => missingType(problem) !== undefined || missingFiles([problem]).length > 0;

export async function listWhatIsMissing(): Promise<void> {
  await checkNow().catch(() => {}); // offline, as the page says already
  const { problems, downloads } = useChecks.getState();
  const isBusy = useOverlays.getState().dialog !== null; // the user has moved on to something else
  if (!isBusy && (downloads.length || problems.some(isMissing))) showDialog(<Problems />);
}

export function replaceFile({ targets }: MissingFile): Promise<void> {
  return chooseFile(targets[0], (name) => {
    edit((workflow) => {
      for (const target of targets) setInput(workflow, target, name);
    });
    return listWhatIsMissing();
  });
}

export const canBypass = (ids: string[]) => ids.every((id) => passagesOf(shapeOf(current(), id)).length);

export function bypass(ids: string[]): void {
  edit(({ nodes }) => {
    for (const id of ids) Object.assign(own(nodes, id) ?? {}, { mode: "bypassed" });
  });
}
