import { type NodeProps, useUpdateNodeInternals } from "@xyflow/react";
import { memo, useEffect, useRef } from "react";
import { useShallow } from "zustand/shallow";
import { searchNodes } from "../actions/nodes";
import { rename } from "../actions/selection";
import { useChecks } from "../state/checks";
import { useWorkflow } from "../state/document";
import { useResults } from "../state/jobs";
import { Field } from "../widgets/Field";
import { InputLabel } from "../widgets/InputLabel";
import { isLink, NO_ITEMS, own } from "../workflow/model";
import { nodeTypes, type Shape } from "../workflow/schema";
import { labelOf, titleOf } from "../workflow/words";
import { flowId, type StepNode } from "./elements";
import { NodeResults } from "./NodeResults";
import { NodeStatus } from "./NodeStatus";
import { Resizer } from "./Resizer";
import { Socket } from "./Socket";

export function NodeView({ data: { id, shape, spot }, selected }: NodeProps<StepNode>) {
  return (
    <>
      <Card id={id} shape={shape} isCollapsed={spot.collapsed ?? false} />
      {selected && !spot.collapsed && <Resizer />}
    </>
  );
}

/** Apart from NodeView, which is drawn again at every step of a drag. */
const Card = memo(function Card({ id, shape, isCollapsed }: { id: string; shape: Shape; isCollapsed: boolean }) {
  const node = useWorkflow(({ nodes }) => own(nodes, id));
  const title = useWorkflow((workflow) => titleOf(workflow, id));
  const problems = useChecks(useShallow((checks) => checks.problems.filter((problem) => problem.node === id)));
  const notices = useChecks(useShallow((checks) => checks.notices.flatMap((it) => (it.node === id ? it.message : []))));
  const failure = useResults(({ latest }) => (latest?.error?.node_id === id ? latest.error.message : undefined));
  useRemeasuring(id, [shape, isCollapsed, problems]);
  if (!node) return null;

  const type = nodeTypes.get(node.type);
  const sockets = shape.inputs.filter(({ widget }) => !widget);
  const fields = shape.inputs.filter(({ widget }) => widget);
  const problemAt = (name: string) => problems.find(({ input }) => input === name)?.message;
  const messages = (type ? problems : []) // its status says that a type is missing
    .filter(({ input }) => !fields.some(({ name }) => name === input))
    .map(({ input, message }) => (input ? `${labelOf(input)} ${message}` : message));
  const isLinked = (name: string) => isLink(own(node.inputs, name));

  return (
    <div className="card" data-mode={node.mode} data-faulty={problems.length > 0 || failure !== undefined}>
      <header>
        <h2
          title={`${node.type}, id ${id}\n\n${type?.description ?? "This node type is not installed."}`}
          onDoubleClick={() => rename({ ...NO_ITEMS, nodes: [id] })}
        >
          {title}
        </h2>
        <NodeStatus id={id} node={node} hasProblems={problems.length > 0} />
        {isCollapsed &&
          shape.inputs
            .filter(({ name, widget }) => !widget || isLinked(name))
            .map((input) => <Socket key={input.name} end={{ node: id, input }} isLinked />)}
        {isCollapsed && shape.outputs.map((output, index) => <Socket key={index} end={{ node: id, output, index }} />)}
      </header>
      {!isCollapsed && (
        <div className="contents">
          <div className="sockets">
            <ul>
              {sockets.map((input) => (
                <li key={input.name} data-faulty={problemAt(input.name) !== undefined}>
                  <Socket end={{ node: id, input }} isLinked={isLinked(input.name)} />
                  <InputLabel node={id} input={input} />
                </li>
              ))}
            </ul>
            <ul className="outputs">
              {shape.outputs.map((output, index) => (
                <li key={index}>
                  <button
                    type="button"
                    className="label"
                    onClick={() => searchNodes(undefined, { node: id, output, index })}
                  >
                    {labelOf(output.name)}
                  </button>
                  <Socket end={{ node: id, output, index }} />
                </li>
              ))}
            </ul>
          </div>
          {[...messages, ...(failure ? [`Last run: ${failure}`] : [])].map((message) => (
            <p key={message} className="problem" title={message}>
              {message}
            </p>
          ))}
          {fields.map((input) => (
            <Field
              key={input.name}
              node={id}
              input={input}
              given={own(node.inputs, input.name)}
              problem={problemAt(input.name)}
            />
          ))}
          {notices.map((notice) => (
            <p key={notice} className="problem notice" title={notice}>
              {notice}
            </p>
          ))}
          <NodeResults id={id} shape={shape} />
        </div>
      )}
    </div>
  );
});

/** React Flow looks for a node's sockets when its size changes, but they can move without that. */
function useRemeasuring(id: string, causes: unknown[]): void {
  const remeasure = useUpdateNodeInternals();
  const last = useRef(causes);
  useEffect(() => {
    if (causes.some((cause, index) => cause !== last.current[index])) remeasure(flowId(id));
    last.current = causes;
  });
}
