/** Drawing wires with the pointer. */

import type { Connection, FinalConnectionState, OnConnectStartParams } from "@xyflow/react";
import { create } from "zustand";
import { searchNodes } from "../actions/nodes";
import { current, edit } from "../state/document";
import { setInput } from "../workflow/edits";
import { type End, endsOf, join, suits } from "../workflow/links";
import { isLink } from "../workflow/model";
import { shapeOf, valueAt } from "../workflow/schema";
import { inputName, nodeAround, nodeId, type Wire } from "./elements";
import { onCanvas } from "./view";

/** The socket from which a wire is being drawn. */
export const useLooseWire = create<{ end?: End }>(() => ({}));

/** The wire that was picked up by its tip, if that is how this one began. */
let lifted: Wire | undefined;

function endAt(flowId: string | null, handle: string | null | undefined, side: string | null): End | undefined {
  const id = nodeId(flowId ?? "");
  return endsOf(id, shapeOf(current(), id)).find((end) =>
    "output" in end
      ? side === "source" && `${end.index}` === handle
      : side === "target" && end.input.name === inputName(handle ?? ""),
  );
}

function ends({ source, sourceHandle, target, targetHandle }: Connection | Wire): [End, End] | undefined {
  const [from, to] = [endAt(source, sourceHandle, "source"), endAt(target, targetHandle, "target")];
  return from && to && suits(from, to) ? [from, to] : undefined;
}

function link(pair?: [End, End]): void {
  edit((workflow) => {
    if (lifted?.data) setInput(workflow, lifted.data, undefined);
    if (pair) join(workflow, ...pair);
  });
}

function dropOn(id: string, end: End): void {
  const suitable = endsOf(id, shapeOf(current(), id)).filter((other) => suits(end, other));
  const isFree = (other: End) => "input" in other && !isLink(valueAt(current(), { node: id, input: other.input.name }));
  const chosen = suitable.find(isFree) ?? suitable[0];
  if (chosen) link([end, chosen]);
}

export const wiring = {
  isValidConnection: (connection: Connection | Wire) => ends(connection) !== undefined,
  onConnect: (connection: Connection) => link(ends(connection)),
  onReconnect: (_: Wire, connection: Connection) => link(ends(connection)),
  onReconnectStart(_: unknown, wire: Wire) {
    lifted = wire;
  },
  onConnectStart(_: unknown, from: OnConnectStartParams) {
    useLooseWire.setState({ end: endAt(from.nodeId, from.handleId, from.handleType) });
  },
  /** Dropped on a node, a wire takes the first free socket that suits it. On the canvas, it asks for a new node. */
  onConnectEnd(event: MouseEvent | TouchEvent, { isValid }: FinalConnectionState) {
    const { end } = useLooseWire.getState();
    const { clientX: x = 0, clientY: y = 0 } = ("changedTouches" in event ? event.changedTouches[0] : event) ?? {};
    const under = document.elementFromPoint(x, y);
    const node = nodeAround(under);
    if (end && !isValid && !under?.closest(".socket")) {
      if (node !== undefined) dropOn(node, end);
      else if (lifted) link();
      else if (under?.closest(".react-flow")) searchNodes(onCanvas({ x, y }), end);
    }
    useLooseWire.setState({ end: undefined });
    lifted = undefined;
  },
};
