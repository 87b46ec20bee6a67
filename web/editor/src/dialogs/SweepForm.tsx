import { X } from "lucide-react";
import { useCallback, useState } from "react";
import { choicesAt } from "../actions/inputs";
import * as api from "../server/api";
import { current, useDocument } from "../state/document";
import { adoptJobs } from "../state/jobs";
import { showDialog } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { Form } from "../ui/Form";
import { IconButton } from "../ui/IconButton";
import { useLoaded } from "../ui/useLoaded";
import { asText } from "../workflow/json";
import { address, isLink, own, type Target, targetAt } from "../workflow/model";
import { inputAt, shapeOf, valueAt } from "../workflow/schema";
import { labelOf, placeOf } from "../workflow/words";
import { SweepGrid } from "./SweepGrid";

/** Numbers are a text such as "4, 7, 10" or "1..4", which the server reads. Anything else is a list. */
interface Axis {
  target: Target;
  values: string | string[];
}

const MOST_AXES = 3;

function firstAxis(target: Target): Axis {
  const text = asText(valueAt(current(), target));
  const kind = inputAt(current(), target)?.widget?.kind;
  if (kind === "seed" && /^\d{1,18}$/.test(text)) return { target, values: `${text}..${BigInt(text) + 3n}` };
  if (kind === "seed" || kind === "int" || kind === "float") return { target, values: text };
  return { target, values: kind === "flag" ? ["true", "false"] : [onOneLine(text, target)] };
}

/** A comment ends with its line, so it would swallow the lines that are joined to it. */
function onOneLine(text: string, { node }: Target): string {
  const hasComments = own(current().nodes, node)?.choices;
  return text.replace(hasComments ? /(\/\/.*)?\n/g : /\n/g, " ");
}

export function SweepForm({ first }: { first: Target }) {
  const [axes, setAxes] = useState([firstAxis(first)]);
  const workflow = current();
  const others = Object.keys(workflow.nodes)
    .flatMap((node) =>
      shapeOf(workflow, node).inputs.flatMap(({ name, widget }) => (widget ? [{ node, input: name }] : [])),
    )
    .filter((it) => !isLink(valueAt(workflow, it)) && !axes.some(({ target }) => address(target) === address(it)));
  const addAxis = (text: string) => {
    const target = targetAt(workflow, text);
    if (target) setAxes([...axes, firstAxis(target)]);
  };
  const start = async () => {
    const document = useDocument.getState();
    const entries = axes.map(({ target, values }) => [
      address(target),
      Array.isArray(values) ? values.filter(Boolean) : values,
    ]);
    const sweep = await api.startSweep(workflow, Object.fromEntries(entries));
    adoptJobs(
      document,
      sweep.cells.flatMap(({ job }) => job?.id ?? []),
    );
    showDialog(<SweepGrid id={sweep.id} />);
  };
  return (
    <Dialog title="Sweep" isSticky>
      <Form confirm="Run the sweep" onSubmit={start}>
        {axes.map((axis, index) => (
          <fieldset key={address(axis.target)}>
            <legend>{placeOf(workflow, axis.target)}</legend>
            <Values axis={axis} onChange={(values) => setAxes(axes.with(index, { ...axis, values }))} />
            {index > 0 && (
              <IconButton icon={X} label="Remove this input" onClick={() => setAxes(axes.toSpliced(index, 1))} />
            )}
          </fieldset>
        ))}
        {axes.length < MOST_AXES && (
          <select aria-label="Sweep another input" value="" onChange={(event) => addAxis(event.target.value)}>
            <option value="">Against another input…</option>
            {others.map((target) => (
              <option key={address(target)} value={address(target)}>
                {placeOf(workflow, target)}
              </option>
            ))}
          </select>
        )}
      </Form>
    </Dialog>
  );
}

function Values({ axis: { target, values }, onChange }: { axis: Axis; onChange(values: Axis["values"]): void }) {
  const label = `Values of ${labelOf(target.input)}`;
  const options = useLoaded(useCallback(() => optionsOf(target), [target]));
  if (!Array.isArray(values)) {
    return (
      <>
        <input aria-label={label} value={values} onChange={(event) => onChange(event.target.value)} />
        <small>A list such as 4, 7, 10, or a range such as 1..4</small>
      </>
    );
  }
  if (!options) {
    return (
      <>
        <textarea
          aria-label={label}
          rows={4}
          value={values.join("\n")}
          onChange={(event) => onChange(event.target.value.split("\n"))}
        />
        <small>One on each line</small>
      </>
    );
  }
  const toggle = (option: string) => onChange(options.filter((it) => values.includes(it) !== (it === option)));
  return (
    <div className="options">
      {options.map((option) => (
        <label key={option}>
          <input type="checkbox" checked={values.includes(option)} onChange={() => toggle(option)} />
          {option}
        </label>
      ))}
    </div>
  );
}

async function optionsOf(target: Target): Promise<string[] | undefined> {
  const widget = inputAt(current(), target)?.widget;
  if (widget?.kind === "choice") return widget.options;
  if (widget?.kind === "flag") return ["true", "false"];
  if (!widget || !("folder" in widget)) return undefined;
  const files = await choicesAt(target);
  return files.filter(({ offer }) => !offer).map(({ name }) => name);
}
