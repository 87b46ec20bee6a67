import { Dices, Lock, Minus, Plus } from "lucide-react";
import { type KeyboardEvent, useState } from "react";
import { edit, useWorkflow } from "../state/document";
import { showMenu } from "../state/overlays";
import { IconButton } from "../ui/IconButton";
import { asText, parseNumber } from "../workflow/json";
import { SEED_RULES, type SeedRule, type Target } from "../workflow/model";
import type { NumberWidget } from "../workflow/schema";
import { ruleOf, setRule } from "../workflow/seeds";
import { labelOf } from "../workflow/words";
import type { ControlProps } from "./control";

const RULES = {
  fixed: { label: "Fixed", icon: Lock },
  randomize: { label: "Random for each run", icon: Dices },
  increment: { label: "One more for each run", icon: Plus },
  decrement: { label: "One less for each run", icon: Minus },
};

/** A text box, since a browser's number box rounds beyond 2^53. */
export function NumberControl({ target, input, widget, given, onChange }: ControlProps<NumberWidget>) {
  // Kept while it still means the value, so that "1." does not turn into "1" under the caret.
  const [typed, setTyped] = useState<string>();
  const text = typed !== undefined && understood(typed) === given ? typed : asText(given);
  const onKeyDown = (event: KeyboardEvent) => {
    const direction = event.key === "ArrowUp" ? 1 : event.key === "ArrowDown" ? -1 : 0;
    if (!direction) return;
    event.preventDefault();
    onChange(stepped(understood(text) ?? input.default, direction * (event.shiftKey ? 10 : 1), widget));
  };
  return (
    <>
      <input
        className="nodrag"
        inputMode="decimal"
        aria-label={labelOf(input.name)}
        placeholder={input.default === null ? "default" : asText(input.default)}
        value={text}
        onKeyDown={onKeyDown}
        onBlur={() => setTyped(undefined)}
        onChange={({ target: { value } }) => {
          setTyped(value);
          onChange(understood(value));
        }}
      />
      {widget.kind === "seed" && <SeedButton target={target} />}
    </>
  );
}

function SeedButton({ target }: { target: Target }) {
  const rule = useWorkflow((workflow) => ruleOf(workflow, target));
  const choice = (to: SeedRule) => ({
    label: RULES[to].label,
    isChecked: to === rule,
    run: () => edit((workflow) => setRule(workflow, target, to)),
  });
  return (
    <IconButton
      icon={RULES[rule].icon}
      label={`Seed: ${RULES[rule].label.toLowerCase()}`}
      aria-haspopup="menu"
      onClick={(event) => showMenu(event.currentTarget, SEED_RULES.map(choice))}
    />
  );
}

/** Anything but a plain number goes to the server as it was typed, and the server says what is wrong with it. */
function understood(text: string): number | bigint | string | undefined {
  if (!text.trim()) return undefined;
  return /^-?(\d{1,40}\.?\d*|\.\d+)$/.test(text.trim()) ? parseNumber(text.trim()) : text;
}

function stepped(value: unknown, steps: number, { kind, min = -Infinity, max = Infinity, step }: NumberWidget) {
  const next =
    kind === "float"
      ? Number(((Number(value) || 0) + steps * (step ?? 0.1)).toFixed(8))
      : parseNumber(`${BigInt(/^-?\d+$/.test(asText(value)) ? asText(value) : 0) + BigInt(steps * (step ?? 1))}`);
  return next < min ? min : next > max ? max : next;
}
