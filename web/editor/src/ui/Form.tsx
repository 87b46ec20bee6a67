import { type ReactNode, useState } from "react";
import { closeDialog, messageOf } from "../state/overlays";

interface Props {
  confirm: string;
  /** What it throws is shown in the form. */
  onSubmit(): unknown;
  buttons?: ReactNode;
  children: ReactNode;
}

export function Form({ confirm, onSubmit, buttons, children }: Props) {
  const [error, setError] = useState<string>();
  const [isBusy, setIsBusy] = useState(false);
  const submit = async () => {
    setIsBusy(true);
    try {
      await onSubmit();
    } catch (thrown) {
      setError(messageOf(thrown));
    }
    setIsBusy(false);
  };
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (!isBusy) submit();
      }}
    >
      {children}
      {error && (
        <p className="problem" role="alert">
          {error}
        </p>
      )}
      <footer>
        {buttons}
        <button type="button" onClick={closeDialog}>
          Cancel
        </button>
        <button type="submit" className="primary" aria-busy={isBusy}>
          {confirm}
        </button>
      </footer>
    </form>
  );
}
