/** A workflow as something to paste into a terminal or a script. Nothing in the workflow can become code. */

import { asText, toJson } from "./json";
import { isLink, isRecord, targetAt, type Workflow } from "./model";
import { inputAt, valueAt } from "./schema";

export function asCurl(workflow: Workflow, origin: string, needsToken: boolean): string {
  const options = [
    `curl --fail ${shellWord(`${origin}/v1/run`)}`,
    ...(needsToken ? ['-H "Authorization: Bearer $LATENTLOOM_TOKEN"'] : []),
    "-H 'Accept: image/png' -o picture.png --data-binary @-",
  ];
  return withJson(options, { inputs: namedValues(workflow), workflow: bare(workflow) });
}

export function asCommand(workflow: Workflow): string {
  const settings = Object.entries(namedValues(workflow))
    .map(([name, value]) => `${name}=${asText(value)}`)
    .filter((setting) => !setting.match(UNPRINTABLE)) // a terminal would act on those; the workflow has the value too
    .map((setting) => `--set ${shellWord(setting)}`);
  return withJson(["latentloom run /dev/stdin", ...settings], bare(workflow));
}

export function asPython(workflow: Workflow): string {
  const data = `inputs = ${python(namedValues(workflow))}\nworkflow = ${python(bare(workflow))}`;
  return `import latentloom\n\n${data}\nimages = latentloom.run(workflow, **inputs)\n`;
}

const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

function bare(workflow: Workflow) {
  return { ...workflow, layout: undefined };
}

/** Files are left out, because a name given from outside a workflow is trusted to be any path. */
function namedValues(workflow: Workflow): Record<string, unknown> {
  const entries = Object.entries(workflow.inputs ?? {}).flatMap(([name, to]) => {
    const targets = [to].flat().flatMap((text) => targetAt(workflow, text) ?? []);
    const [value, ...others] = targets.map((target) => valueAt(workflow, target));
    const isFile = targets.some((target) => "folder" in (inputAt(workflow, target)?.widget ?? {}));
    const isPlain = value !== undefined && typeof value !== "object";
    return /^\w+$/.test(name) && isPlain && !isFile && others.every((it) => it === value) ? [[name, value]] : [];
  });
  return Object.fromEntries(entries);
}

/** The quoted mark turns off all expansion, and no line of JSON can equal it. */
function withJson(command: string[], document: unknown): string {
  return `${command.join(" \\\n  ")} <<'JSON'\n${printable(toJson(document, 2))}\nJSON\n`;
}

function printable(json: string): string {
  return json.replace(UNPRINTABLE, (it) => (it === "\n" ? it : `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`));
}

function shellWord(text: string): string {
  return /^[\w=.:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function python(value: unknown, indent = ""): string {
  const inner = `${indent}    `;
  if (Array.isArray(value)) return `[${value.map((item) => python(item, indent)).join(", ")}]`;
  if (!isRecord(value)) {
    return value === null ? "None" : value === true ? "True" : value === false ? "False" : printable(toJson(value));
  }
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  const pairs = entries.map(([key, item]) => `${python(key)}: ${python(item, inner)}`);
  if (isLink(value) || !pairs.length) return `{${pairs.join(", ")}}`;
  return `{\n${pairs.map((pair) => `${inner}${pair},\n`).join("")}${indent}}`;
}
