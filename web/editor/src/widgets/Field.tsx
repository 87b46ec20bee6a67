import { memo } from "react";
import { Socket } from "../canvas/Socket";
import { edit } from "../state/document";
import { setInput } from "../workflow/edits";
import { asText } from "../workflow/json";
import { address, isLink } from "../workflow/model";
import type { Input, Widget } from "../workflow/schema";
import { labelOf } from "../workflow/words";
import type { ControlProps } from "./control";
import { FileControl, FileExtras } from "./FileControl";
import { InputLabel } from "./InputLabel";
import { NumberControl } from "./NumberControl";
import { PromptControl } from "./PromptControl";

interface Props {
  node: string;
  input: Input;
  given: unknown;
  problem?: string;
}

/** An input that can be typed in or chosen. Most can take a link instead. */
export const Field = memo(function Field({ node, input, given, problem }: Props) {
  const { widget } = input;
  if (!widget) return null;
  const target = { node, input: input.name };
  const onChange = (value: unknown) => edit((workflow) => setInput(workflow, target, value), address(target));
  const props = { target, input, given, onChange };
  const isLinked = isLink(given);
  return (
    <>
      <div className="field" data-kind={isLinked ? "link" : widget.kind} data-faulty={problem !== undefined}>
        {(input.socket || isLinked) && <Socket end={{ node, input }} isLinked={isLinked} />}
        <InputLabel node={node} input={input} />
        {!isLinked && <Control {...props} widget={widget} />}
      </div>
      {problem && (
        <p className="problem" title={problem}>
          {problem}
        </p>
      )}
      {"folder" in widget && !isLinked && <FileExtras {...props} widget={widget} />}
    </>
  );
});

function Control({ widget, ...props }: ControlProps<Widget>) {
  const { input, given, onChange } = props;
  const label = labelOf(input.name);
  const text = asText(given ?? input.default);
  switch (widget.kind) {
    case "int":
    case "float":
    case "seed":
      return <NumberControl {...props} widget={widget} />;
    case "file":
    case "folder":
      return <FileControl {...props} widget={widget} />;
    case "prompt":
      return <PromptControl {...props} widget={widget} />;
    case "text":
      return (
        <input className="nodrag" aria-label={label} value={text} onChange={(event) => onChange(event.target.value)} />
      );
    case "flag":
      return (
        <input
          className="nodrag"
          type="checkbox"
          aria-label={label}
          checked={/^(true|1)$/i.test(text)}
          onChange={(event) => onChange(event.target.checked)}
        />
      );
    case "choice":
      return (
        <select
          className="nodrag"
          aria-label={label}
          value={text}
          onChange={(event) => onChange(event.target.value || undefined)}
        >
          {[...new Set([...(input.default === null ? [""] : []), ...widget.options, text])].map((option) => (
            <option key={option} value={option}>
              {option || "default"}
            </option>
          ))}
        </select>
      );
  }
}
