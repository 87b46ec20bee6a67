import { useRef, useState } from "react";
import { token } from "../server/http";
import { current } from "../state/document";
import { attempt, toast } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { asCommand, asCurl, asPython } from "../workflow/snippets";

const FORMS = {
  curl: () => asCurl(current(), location.origin, Boolean(token.get())),
  Python: () => asPython(current()),
  CLI: () => asCommand(current()),
};

export function CopyAs() {
  const [form, setForm] = useState<keyof typeof FORMS>("curl");
  const box = useRef<HTMLTextAreaElement>(null);
  const text = FORMS[form]();
  const copy = async () => {
    // A page that is served over plain HTTP from another machine has only the older way.
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else {
      box.current?.select();
      document.execCommand("copy");
    }
    toast(`Copied as ${form}.`);
  };
  return (
    <Dialog title="Copy as code">
      <div className="segments">
        {(Object.keys(FORMS) as (keyof typeof FORMS)[]).map((name) => (
          <button key={name} type="button" aria-pressed={name === form} onClick={() => setForm(name)}>
            {name}
          </button>
        ))}
      </div>
      <textarea ref={box} className="code" aria-label="Code" readOnly wrap="off" value={text} />
      <footer>
        <button type="button" className="primary" onClick={() => attempt(copy)}>
          Copy
        </button>
      </footer>
    </Dialog>
  );
}
