import type { SavedWorkflow } from "../server/replies";
import { attempt } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { moment } from "../workflow/words";

interface Props {
  message: string;
  theirs: SavedWorkflow;
  onRename(): void;
  onReplace(): unknown;
}

export function Conflict({ message, theirs, onRename, onReplace }: Props) {
  return (
    <Dialog title="Replace the saved workflow?" size="small">
      <p>
        {message}. It was last saved on {moment(theirs.modified * 1000)}.
      </p>
      <footer>
        <button type="button" className="primary" onClick={onRename}>
          Save under another name
        </button>
        <button type="button" className="danger" onClick={() => attempt(onReplace)}>
          Replace it
        </button>
      </footer>
    </Dialog>
  );
}
