import type { LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";
import type { Command } from "../actions/commands";
import { attempt } from "../state/overlays";
import { IconButton } from "../ui/IconButton";

export function CommandButton({
  command,
  ...props
}: { icon: LucideIcon; command: Command } & ComponentProps<"button">) {
  return (
    <IconButton
      label={command.label.replace("…", "")}
      keys={command.keys}
      onClick={() => attempt(command.run)}
      {...props}
    />
  );
}
