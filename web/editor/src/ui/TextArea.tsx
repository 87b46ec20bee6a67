import { type ComponentProps, useState } from "react";

/** A text box on the canvas. The wheel scrolls it only while it has the focus, and otherwise moves the view. */
export function TextArea({ onText, ...props }: ComponentProps<"textarea"> & { onText(text: string): void }) {
  const [hasFocus, setHasFocus] = useState(false);
  return (
    <textarea
      className={hasFocus ? "nodrag nowheel" : "nodrag"}
      spellCheck={false}
      onFocus={() => setHasFocus(true)}
      onBlur={() => setHasFocus(false)}
      onChange={(event) => onText(event.target.value)}
      {...props}
    />
  );
}
