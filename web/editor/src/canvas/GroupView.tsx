import type { NodeProps } from "@xyflow/react";
import type { CSSProperties } from "react";
import { rename } from "../actions/selection";
import { NO_ITEMS } from "../workflow/model";
import type { GroupNode } from "./elements";
import { Resizer } from "./Resizer";

export function GroupView({ data: { index, spot }, selected }: NodeProps<GroupNode>) {
  return (
    <div className="group" style={{ "--tint": spot.color } as CSSProperties}>
      <h2 onDoubleClick={() => rename({ ...NO_ITEMS, groups: [index] })}>{spot.title}</h2>
      {selected && <Resizer />}
    </div>
  );
}
