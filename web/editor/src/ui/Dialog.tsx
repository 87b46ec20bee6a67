import { X } from "lucide-react";
import { type KeyboardEventHandler, type ReactNode, useId, useLayoutEffect, useRef } from "react";
import { closeDialog } from "../state/overlays";
import { IconButton } from "./IconButton";

interface Props {
  title: string;
  size?: "small" | "medium" | "wide" | "fitted" | "large";
  /** For a dialog that holds work, which a stray click or a dropped file must not throw away. */
  isSticky?: boolean;
  onKeyDown?: KeyboardEventHandler;
  children: ReactNode;
}

export function Dialog({ title, size = "medium", isSticky, onKeyDown, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Never a button, which an Enter meant for something else would press.
    (
      element?.querySelector<HTMLElement>("input:not([type]), [type=text], textarea:not([readonly])") ?? element
    )?.focus();
    return () => element?.close(); // which gives the focus back
  }, []);
  return (
    <dialog
      ref={dialog}
      aria-labelledby={titleId}
      data-size={size}
      tabIndex={-1}
      onCancel={(event) => event.target === dialog.current && closeDialog()}
      onKeyDown={onKeyDown}
      onDrop={(event) => isSticky && event.dataTransfer.files.length && event.preventDefault()}
      onMouseDown={(event) => event.target === dialog.current && !isSticky && closeDialog()}
    >
      <div>
        <h1 id={titleId}>{title}</h1>
        {children}
        <IconButton icon={X} label="Close" className="icon close" onClick={closeDialog} />
      </div>
    </dialog>
  );
}
