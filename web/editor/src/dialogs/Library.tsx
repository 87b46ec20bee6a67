import { Trash2 } from "lucide-react";
import { useState } from "react";
import { openDraft, openSaved } from "../actions/opening";
import * as api from "../server/api";
import { discard, otherUnsavedDrafts } from "../state/drafts";
import { attempt } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { useLoaded } from "../ui/useLoaded";
import { mainPrompt } from "../workflow/prompts";
import { counted, moment } from "../workflow/words";

const PROMPT_SHOWN = 120; // characters

/** The workflows saved on the server, and the unsaved ones that this browser has kept. */
export function Library() {
  const [query, setQuery] = useState("");
  const [drafts] = useState(otherUnsavedDrafts);
  const saved = useLoaded(api.savedWorkflows);
  const matches = (name: string) => name.toLowerCase().includes(query.toLowerCase());
  return (
    <Dialog title="Open">
      <input
        aria-label="Search"
        placeholder="Search"
        value={query}
        onChange={(event) => setQuery(event.target.value)}
      />
      <div className="scrolling">
        <h2>On the server</h2>
        {saved?.length === 0 && <small>Nothing has been saved yet.</small>}
        <ul className="rows" aria-label="On the server">
          {saved?.map((it) => (
            <Entry
              key={it.name}
              name={it.name}
              detail={moment(it.modified * 1000)}
              isHidden={!matches(it.name)}
              onOpen={() => openSaved(it.name)}
              onDelete={() => api.deleteWorkflow(it)}
            />
          ))}
        </ul>
        {drafts.length > 0 && <h2>Unsaved drafts in this browser</h2>}
        <ul className="rows" aria-label="Unsaved drafts">
          {drafts.map((it) => (
            <Entry
              key={it.id}
              name={it.facts.name}
              detail={[
                moment(it.updated),
                counted(Object.keys(it.workflow.nodes).length, "node"),
                mainPrompt(it.workflow).slice(0, PROMPT_SHOWN),
              ]
                .filter(Boolean)
                .join(" · ")}
              isHidden={!matches(it.facts.name)}
              onOpen={() => openDraft(it)}
              onDelete={() => discard(it)}
            />
          ))}
        </ul>
      </div>
    </Dialog>
  );
}

interface EntryProps {
  name: string;
  detail: string;
  isHidden: boolean;
  onOpen(): unknown;
  onDelete(): unknown;
}

function Entry({ name, detail, isHidden, onOpen, onDelete }: EntryProps) {
  const [state, setState] = useState<"kept" | "doubtful" | "deleted">("kept");
  const remove = async () => {
    await onDelete();
    setState("deleted");
  };
  if (isHidden || state === "deleted") return null;
  return (
    <li>
      <button type="button" className="row" onClick={() => attempt(onOpen)}>
        <strong>{name}</strong>
        <small>{detail}</small>
      </button>
      {state === "kept" ? (
        <IconButton icon={Trash2} label={`Delete ${name}`} onClick={() => setState("doubtful")} />
      ) : (
        <button type="button" className="danger" onClick={() => attempt(remove)}>
          Delete for good
        </button>
      )}
    </li>
  );
}
