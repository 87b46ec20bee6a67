import { Maximize, Network, Plus, Redo2, StickyNote, Undo2 } from "lucide-react";
import { commands } from "../actions/commands";
import { useDocument } from "../state/document";
import { CommandButton } from "./CommandButton";

export function Toolbar() {
  const canUndo = useDocument(({ history }) => history.past.length > 0);
  const canRedo = useDocument(({ history }) => history.future.length > 0);
  return (
    <nav className="toolbar" aria-label="Canvas">
      <CommandButton icon={Plus} command={commands.addNode} />
      <CommandButton icon={StickyNote} command={commands.addNote} />
      <hr />
      <CommandButton icon={Undo2} command={commands.undo} disabled={!canUndo} />
      <CommandButton icon={Redo2} command={commands.redo} disabled={!canRedo} />
      <hr />
      <CommandButton icon={Network} command={commands.tidy} />
      <CommandButton icon={Maximize} command={commands.fit} />
    </nav>
  );
}
