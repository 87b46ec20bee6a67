import { NodeResizeControl, useNodeId } from "@xyflow/react";
import { useCallback } from "react";
import { edit } from "../state/document";
import { NARROWEST } from "../workflow/geometry";
import { spotOf } from "./elements";
import { useCanvas } from "./store";

export function Resizer() {
  const id = useNodeId();
  const keep = useCallback(
    (_: unknown, { width, height }: { width: number; height: number }) => {
      const node = useCanvas.getState().nodes.find((it) => it.id === id);
      const size = { width: Math.round(width), height: Math.round(height) };
      if (node) edit((workflow) => Object.assign(spotOf(workflow, node) ?? {}, size));
    },
    [id],
  );
  return <NodeResizeControl className="resizer" minWidth={NARROWEST} minHeight={60} onResizeEnd={keep} />;
}
