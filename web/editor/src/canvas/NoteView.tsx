import type { NodeProps } from "@xyflow/react";
import { rename } from "../actions/selection";
import { edit, useWorkflow } from "../state/document";
import { TextArea } from "../ui/TextArea";
import { NO_ITEMS } from "../workflow/model";
import type { NoteNode } from "./elements";
import { Resizer } from "./Resizer";

export function NoteView({ data: { index, spot }, selected }: NodeProps<NoteNode>) {
  // Straight from the workflow: `spot` arrives a moment later, which would make the caret jump.
  const text = useWorkflow(({ layout }) => layout.notes[index]?.text ?? "");
  const write = (text: string) =>
    edit(({ layout }) => Object.assign(layout.notes[index] ?? {}, { text }), `note ${index}`);
  return (
    <div className="note">
      <h2 onDoubleClick={() => rename({ ...NO_ITEMS, notes: [index] })}>{spot.title ?? "Note"}</h2>
      <TextArea aria-label="Note" placeholder="Write a note" value={text} onText={write} />
      {selected && <Resizer />}
    </div>
  );
}
