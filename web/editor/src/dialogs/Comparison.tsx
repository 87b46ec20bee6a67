import { useCallback } from "react";
import { openPicture } from "../actions/opening";
import { signed } from "../server/http";
import { attempt } from "../state/overlays";
import { type Picture, workflowBehind } from "../state/pictures";
import { Dialog } from "../ui/Dialog";
import { useLoaded } from "../ui/useLoaded";
import { asText } from "../workflow/json";
import { address, isLink, own, type Target, type WorkflowFile } from "../workflow/model";
import { valueAt } from "../workflow/schema";
import { placeOf } from "../workflow/words";

/** Two pictures side by side, each above the values in which their workflows differ. */
export function Comparison({ pictures }: { pictures: Picture[] }) {
  const workflows = useLoaded(
    useCallback(() => Promise.all(pictures.map(async (it) => (await workflowBehind(it)).workflow)), [pictures]),
  );
  const targets = workflows ? differences(workflows) : [];
  return (
    <Dialog title="Compare" size="large">
      <div className="comparison">
        {pictures.map(({ job, output }, index) => (
          <figure key={output.url}>
            <div className="stage">
              <img src={signed(output.url)} alt={output.name} />
            </div>
            <figcaption>
              <dl>
                {targets.map(({ target, label }) => (
                  <div key={address(target)}>
                    <dt>{label}</dt>
                    <dd>{shown(workflows?.[index], target)}</dd>
                  </div>
                ))}
              </dl>
              <button type="button" onClick={() => attempt(() => openPicture({ job, output }))}>
                Restore its workflow
              </button>
            </figcaption>
          </figure>
        ))}
      </div>
    </Dialog>
  );
}

function shown(workflow: WorkflowFile | undefined, target: Target): string {
  if (!workflow || !own(workflow.nodes, target.node)) return "—";
  const value = valueAt(workflow, target);
  return isLink(value) ? `from node ${value.from}` : asText(value);
}

function differences(workflows: WorkflowFile[]): { target: Target; label: string }[] {
  const everywhere = workflows.flatMap((workflow) =>
    Object.entries(workflow.nodes).flatMap(([node, { inputs = {} }]) =>
      Object.keys(inputs).map((input) => ({ target: { node, input }, label: placeOf(workflow, { node, input }) })),
    ),
  );
  const distinct = new Map(everywhere.map((entry) => [address(entry.target), entry]));
  return [...distinct.values()].filter(({ target }) => new Set(workflows.map((it) => shown(it, target))).size > 1);
}
