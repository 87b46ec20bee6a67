import { Handle, Position } from "@xyflow/react";
import { type End, suits } from "../workflow/links";
import { colourOf } from "./colours";
import { handleId } from "./elements";
import { useLooseWire } from "./wiring";

export function Socket({ end, isLinked }: { end: End; isLinked?: boolean }) {
  const isSuitable = useLooseWire((wire) => wire.end !== undefined && suits(wire.end, end));
  const isOutput = "output" in end;
  const type = (isOutput ? end.output.socket : end.input.socket) ?? "*";
  return (
    <Handle
      id={isOutput ? `${end.index}` : handleId(end.input.name)}
      type={isOutput ? "source" : "target"}
      position={isOutput ? Position.Right : Position.Left}
      className="socket"
      title={type}
      style={{ color: colourOf(type) }}
      data-suitable={isSuitable}
      data-filled={isOutput || isLinked}
    />
  );
}
