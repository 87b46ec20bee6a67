/** Properties of the code that needs no browser. */

import { expect, test } from "@playwright/test";
import fc from "fast-check";
import { produce } from "immer";
import type { Job } from "../src/server/replies";
import { remember, useJobs } from "../src/state/jobs";
import { arrange } from "../src/workflow/arrange";
import { extract, insert, remove } from "../src/workflow/edits";
import { reweighted } from "../src/workflow/emphasis";
import { boxOf, membersOf, vacancy } from "../src/workflow/geometry";
import { advance, begin, redo, undo } from "../src/workflow/history";
import { parseJson, toJson } from "../src/workflow/json";
import {
  allItems,
  type Box,
  linksOf,
  NO_ITEMS,
  targetAt,
  type Workflow,
  type WorkflowFile,
} from "../src/workflow/model";
import { placed } from "../src/workflow/placing";
import { type NodeType, register, shapeOf } from "../src/workflow/schema";
import { nextSeed } from "../src/workflow/seeds";
import { bridge, splice } from "../src/workflow/splicing";

fc.configureGlobal({ seed: 1, numRuns: 60 });

const IDS = ["1", "2", "7", "a", "a.b", "constructor", 'q"]', "37:0"];
const ORIGIN = { x: 0, y: 0 };

/** Any links, cycles too, with a named input and a named output for each node. */
const files = fc.subarray(IDS, { minLength: 1 }).chain((ids) =>
  fc.array(fc.subarray(ids), { minLength: ids.length, maxLength: ids.length }).map(
    (sources): WorkflowFile => ({
      latentloom: 1,
      inputs: Object.fromEntries(ids.map((id, index) => [`in${index}`, `${id}.seed`])),
      outputs: Object.fromEntries(ids.map((id, index) => [`out${index}`, index % 2 ? id : { from: id }])),
      nodes: Object.fromEntries(
        ids.map((id, index) => {
          const links = Object.fromEntries(sources[index]?.map((from, slot) => [`slot${slot}`, { from }]) ?? []);
          return [id, { type: `Type of ${id}`, inputs: { seed: 2n ** 64n - 1n, ...links }, unheardOf: [index] }];
        }),
      ),
    }),
  ),
);
const box = fc.record({ x: fc.nat(900), y: fc.nat(500), width: fc.nat(900), height: fc.nat(500) });
const withSelection = files.map(placed).chain((it) => fc.tuple(fc.constant(it), fc.subarray(Object.keys(it.nodes))));

/** Each link as the types at its ends, which are unique here and outlast a change of ids. */
function wiring({ nodes }: Workflow, ids: string[]): string[] {
  const ends = ids.flatMap((id) => linksOf(nodes[id] ?? { type: "" }).map(([input, { from }]) => [from, input, id]));
  return ends.map(([from = "", input, id = ""]) => `${nodes[from]?.type} > ${input} of ${nodes[id]?.type}`).sort();
}

const overlap = (a: Box, b: Box) =>
  a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

test("undo and redo walk a list of states, in which a change cuts off the future", () => {
  const steps = fc.array(fc.constantFrom("undo", "redo", "change", "type here", "type there"), { size: "medium" });
  fc.assert(
    fc.property(steps, (steps) => {
      let [history, states, place, typing] = [begin(0), [0], 0, ""];
      for (const [index, step] of steps.entries()) {
        if (step === "undo" || step === "redo") {
          history = step === "undo" ? undo(history) : redo(history);
          const next = step === "undo" ? Math.max(0, place - 1) : Math.min(states.length - 1, place + 1);
          [place, typing] = [next, next === place ? typing : ""];
        } else {
          history = advance(history, index + 1, step === "change" ? undefined : step);
          if (step !== typing) place += 1;
          [states, typing] = [[...states.slice(0, place), index + 1], step === "change" ? "" : step];
        }
        expect(history.present).toBe(states[place]);
      }
    }),
  );
});

test("a file keeps all but its layout through opening and saving, and then keeps that too", () => {
  const entry = fc.dictionary(fc.constantFrom("x", "y", "width", "seeds", "title", "text", "color"), fc.jsonValue());
  const layouts = fc.oneof(
    fc.jsonValue(),
    fc.record({
      nodes: fc.dictionary(fc.constantFrom(...IDS), entry),
      groups: fc.array(entry),
      notes: fc.array(entry),
    }),
  );
  fc.assert(
    fc.property(files, layouts, (file, layout) => {
      const saved = parseJson<Workflow>(toJson(placed({ ...file, layout })));
      expect(toJson({ ...saved, layout: undefined })).toBe(toJson(file));
      expect(parseJson(toJson(placed(saved)))).toEqual(saved);
      for (const id of Object.keys(file.nodes))
        expect(Object.values(boxOf(saved, id)).every(Number.isFinite)).toBe(true);
    }),
  );
});

test("deleting nodes leaves nothing that points at them, and everything else", () => {
  fc.assert(
    fc.property(withSelection, ([before, gone]) => {
      const after = produce(before, (draft) => remove(draft, { ...NO_ITEMS, nodes: gone }));
      const kept = Object.keys(before.nodes).filter((id) => !gone.includes(id));
      const isKept = (link: string) => !gone.some((id) => link.startsWith(`Type of ${id} >`));
      expect(wiring(after, Object.keys(after.nodes))).toEqual(wiring(before, kept).filter(isKept));
      expect(
        Object.values(after.inputs ?? {})
          .map((to) => targetAt(after, `${to}`)?.node)
          .sort(),
      ).toEqual(kept.toSorted());
      expect([after.outputs ?? {}, after.layout.nodes].map((it) => Object.keys(it).length)).toEqual([
        kept.length,
        kept.length,
      ]);
    }),
  );
});

test("a duplicate is wired like its original, which stays as it was", () => {
  fc.assert(
    fc.property(withSelection, ([before, chosen]) => {
      const after = structuredClone(before);
      const added = insert(after, extract(before, { ...NO_ITEMS, nodes: chosen }), ORIGIN, true).nodes;
      expect(wiring(after, added)).toEqual(wiring(before, chosen));
      const sources = added.flatMap((id) => linksOf(after.nodes[id] ?? { type: "" })).map(([, { from }]) => from);
      expect(sources.filter((id) => chosen.includes(id))).toEqual([]);
      expect(after.nodes).toMatchObject(before.nodes);
    }),
  );
});

test("a node pasted without its source takes the value that its link held in reserve", () => {
  const inputs = { steps: { from: "gone", otherwise: 12 }, model: { from: "gone" } };
  const fragment = placed({ latentloom: 1, nodes: { a: { type: "Sampler", inputs } } });
  const after = produce(placed({ latentloom: 1, nodes: {} }), (draft) => void insert(draft, fragment, ORIGIN, false));
  expect(after.nodes["1"]?.inputs).toEqual({ steps: 12 });
});

test("arranging leaves no nodes overlapping, and every node in its groups", () => {
  fc.assert(
    fc.property(files.map(placed), fc.array(box, { maxLength: 3 }), (workflow, boxes) => {
      workflow.layout.groups = boxes.map((it) => ({ ...it, title: "" }));
      const members = () => workflow.layout.groups.map((group) => membersOf(workflow, group).nodes);
      const before = members();
      arrange(workflow, allItems(workflow), ORIGIN);
      expect(members()).toEqual(before.map((ids) => expect.arrayContaining(ids)));
      const nodes = Object.keys(workflow.nodes).map((id) => boxOf(workflow, id));
      for (const [index, a] of nodes.entries()) {
        expect(nodes.slice(index + 1).filter((b) => overlap(a, b))).toEqual([]);
      }
    }),
  );
});

test("a vacancy covers no node", () => {
  fc.assert(
    fc.property(withSelection, box, ([workflow, [like = ""]], wanted) => {
      const taken = { ...boxOf(workflow, like), ...vacancy(workflow, shapeOf(workflow, like), wanted) };
      expect(Object.keys(workflow.nodes).filter((id) => overlap(boxOf(workflow, id), taken))).toEqual([]);
    }),
  );
});

test("deleting the nodes that were inserted gives the wires back", () => {
  const sockets = [
    { name: "model", socket: "MODEL" },
    { name: "clip", socket: "CLIP" },
  ];
  const inputs = sockets.map((it) => ({ ...it, widget: null }));
  const patch: NodeType = {
    name: "Patch",
    aliases: [],
    category: "",
    description: "",
    is_output: false,
    inputs,
    outputs: sockets,
  };
  register([patch]);
  const fed = (model: string, clip: string) => ({
    type: "Patch",
    inputs: { model: { from: model, output: "model" }, clip: { from: clip, output: "clip" } },
  });
  const before = placed({
    latentloom: 1,
    nodes: { a: fed("d", "d"), b: fed("a", "a"), c: fed("a", "b"), d: fed("c", "b") },
  });
  const insertions = fc.array(fc.tuple(fc.nat(), fc.constantFrom("before", "after")), { minLength: 1 });
  fc.assert(
    fc.property(insertions, (insertions) => {
      const workflow = structuredClone(before);
      const added = insertions.map(([choice, side]) => {
        const ids = Object.keys(workflow.nodes);
        return splice(workflow, ids[choice % ids.length] ?? "", side, patch);
      });
      expect(wiring(workflow, added)).toHaveLength(2 * added.length);
      bridge(workflow, added);
      remove(workflow, { ...NO_ITEMS, nodes: added });
      expect(workflow.nodes).toEqual(before.nodes);
    }),
  );
});

test("a graph too tangled for the layout library is still laid out along its links", () => {
  const step = (index: number) => ({ type: "Step", inputs: { model: { from: "0" }, last: { from: `${index}` } } });
  const chain = Array.from({ length: 1999 }, (_, index) => [index + 1, step(index)]);
  const { layout } = placed({ latentloom: 1, nodes: { 0: { type: "Loader" }, ...Object.fromEntries(chain) } });
  const lefts = Object.values(layout.nodes).map(({ x }) => x);
  expect(lefts.every((left, index) => left > (lefts[index - 1] ?? -Infinity) + 190)).toBe(true);
});

test("a seed stays in its range, and going up and then down gives it back", () => {
  const widget = { kind: "seed", min: 0, max: 2n ** 64n - 1n } as const;
  fc.assert(
    fc.property(fc.bigInt(0n, widget.max), (seed) => {
      const up = nextSeed(seed, "increment", widget);
      expect([up, nextSeed(up, "decrement", widget)]).toEqual([BigInt.asUintN(64, seed + 1n), seed]);
    }),
    { examples: [[widget.max], [0n]] },
  );
});

test("lowering a weight undoes raising it", () => {
  fc.assert(
    fc.property(fc.stringMatching(/^[a-z, ]{1,20}$/), fc.nat(20), fc.nat(20), (text, a, b) => {
      const [start, end] = [Math.min(a, b, text.length), Math.min(Math.max(a, b), text.length)];
      const raised = reweighted({ text, start, end }, 0.05);
      if (start < end) expect(raised.text).toContain(`(${text.slice(start, end)}:1.05)`);
      expect(reweighted(raised, -0.05).text).toBe(text);
    }),
  );
});

test("a weight goes on from the one that the words have, and escaped brackets are words", () => {
  const raised = (text: string) => reweighted({ text, start: 3, end: 3 }, 0.05).text;
  expect(["(red fox)", "(fox:.5)", "(at 10:pm)", "mew_\\(cat\\)", "(mew \\(cat\\):1.05)"].map(raised)).toEqual([
    "(red fox:1.15)",
    "(fox:0.55)",
    "(at 10:pm:1.15)",
    "(mew_\\(cat\\):1.05)",
    "(mew \\(cat\\):1.1)",
  ]);
});

test("jobs that end within one millisecond are still listed newest first", () => {
  const jobs = [1, 2, 3].map(
    (it) =>
      ({ id: `${it}`, started_at: `2025-01-01T00:00:0${it}Z`, completed_at: `2025-01-01T00:00:09.00000${it}Z` }) as Job,
  );
  fc.assert(
    fc.property(fc.shuffledSubarray(jobs, { minLength: jobs.length }), (arrivals) => {
      useJobs.setState({ finished: [] });
      remember(arrivals);
      expect(useJobs.getState().finished).toEqual(jobs.toReversed());
    }),
  );
});
