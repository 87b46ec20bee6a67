import { useShallow } from "zustand/shallow";
import { useChecks } from "../state/checks";
import { useResults } from "../state/jobs";
import { type GraphNode, own } from "../workflow/model";
import { nodeTypes } from "../workflow/schema";
import { duration } from "../workflow/words";

const REASONS = new Map([
  ["cached", "Its result is in the cache"],
  ["not needed", "What follows it is cached, so it need not run"],
]);

/** What the next run will do with a node, and how long it took in the last. */
export function NodeStatus({ id, node, hasProblems }: { id: string; node: GraphNode; hasProblems: boolean }) {
  const [forecast, reason] = useChecks(
    useShallow(({ verdicts }) => {
      const verdict = verdicts?.get(id);
      if (!verdict) return verdicts ? ["unused", "No output node needs it"] : [];
      if (verdict.runs) return ["will run", `It will run: ${verdict.reason}`];
      return ["cached", REASONS.get(verdict.reason) ?? `It is the ${verdict.reason}`];
    }),
  );
  const { seconds, fraction } = useResults(
    useShallow(({ latest }) => {
      const report = own(latest?.nodes, id);
      const { step = 0, steps = 1 } = latest?.progress ?? {};
      return report?.class_type === nodeTypes.get(node.type)?.name
        ? { seconds: report?.seconds, fraction: report?.status === "running" ? (step ?? 0) / (steps ?? 1) : undefined }
        : {};
    }),
  );
  const fault = !nodeTypes.has(node.type) ? "missing" : hasProblems ? "problem" : undefined;
  const state = fraction !== undefined ? "running" : (node.mode ?? fault ?? forecast);
  return (
    <>
      {typeof seconds === "number" && <time title="Its time in the last run">{duration(seconds)}</time>}
      {state && (
        <span className="state" data-state={state} title={state === forecast ? reason : undefined}>
          {state}
        </span>
      )}
      {fraction !== undefined && <progress value={fraction} />}
    </>
  );
}
