import type { MouseEvent } from "react";
import { inputMenu } from "../actions/menus";
import { useWorkflow } from "../state/document";
import { showMenu } from "../state/overlays";
import { nameOf } from "../workflow/model";
import type { Input } from "../workflow/schema";
import { labelOf } from "../workflow/words";

/** An input's name, which opens its menu. */
export function InputLabel({ node, input }: { node: string; input: Input }) {
  const name = useWorkflow((workflow) => nameOf(workflow, { node, input: input.name }));
  const openMenu = (event: MouseEvent) => {
    event.preventDefault();
    showMenu(event.currentTarget, ...inputMenu(node, input));
  };
  return (
    <button
      type="button"
      className="label"
      aria-haspopup="menu"
      aria-label={`Options for ${labelOf(input.name)}`}
      title={name && `The workflow's input “${name}”`}
      data-named={name !== undefined}
      onClick={openMenu}
      onContextMenu={openMenu}
    >
      {labelOf(input.name)}
    </button>
  );
}
