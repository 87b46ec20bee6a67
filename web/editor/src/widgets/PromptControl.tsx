import type { KeyboardEvent } from "react";
import { flushSync } from "react-dom";
import { useChecks } from "../state/checks";
import { TextArea } from "../ui/TextArea";
import { reweighted } from "../workflow/emphasis";
import { asText } from "../workflow/json";
import { address } from "../workflow/model";
import { counted, labelOf } from "../workflow/words";
import type { ControlProps } from "./control";

const WEIGHT_STEP = 0.05;

export function PromptControl({ target, input, given, onChange }: ControlProps<unknown>) {
  const tokens = useChecks((checks) => checks.tokens.get(address(target)));
  const onKeyDown = (event: KeyboardEvent<HTMLTextAreaElement>) => {
    const change = event.key === "ArrowUp" ? WEIGHT_STEP : event.key === "ArrowDown" ? -WEIGHT_STEP : 0;
    if (!change || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    const box = event.currentTarget;
    const next = reweighted({ text: box.value, start: box.selectionStart, end: box.selectionEnd }, change);
    flushSync(() => onChange(next.text));
    box.setSelectionRange(next.start, next.end);
  };
  return (
    <>
      <span className="tokens" title="The text encoder reads 75 tokens at a time. A longer prompt is read in parts.">
        {tokens !== undefined && counted(tokens, "token")}
      </span>
      <TextArea
        aria-label={labelOf(input.name)}
        value={asText(given ?? input.default)}
        onText={onChange}
        onKeyDown={onKeyDown}
      />
    </>
  );
}
