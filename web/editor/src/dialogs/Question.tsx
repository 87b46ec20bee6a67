import { useState } from "react";
import { closeDialog, useOverlays } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { Form } from "../ui/Form";

interface Props {
  title: string;
  label: string;
  advice?: string;
  initial?: string;
  confirm: string;
  onAnswer(text: string): unknown;
}

/** Asks for one line of text. */
export function Question({ title, label, advice, initial = "", confirm, onAnswer }: Props) {
  const [text, setText] = useState(initial);
  const submit = async () => {
    const { dialog } = useOverlays.getState();
    await onAnswer(text.trim());
    if (useOverlays.getState().dialog === dialog) closeDialog(); // unless the answer led to another
  };
  return (
    <Dialog title={title} size="small">
      <Form confirm={confirm} onSubmit={submit}>
        <label>
          {label}
          <input
            value={text}
            onChange={(event) => setText(event.target.value)}
            onFocus={(event) => event.target.select()}
          />
        </label>
        {advice && <small>{advice}</small>}
      </Form>
    </Dialog>
  );
}
