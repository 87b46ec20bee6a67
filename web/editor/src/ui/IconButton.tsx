import type { LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";
import { spelled } from "./keys";

interface Props extends ComponentProps<"button"> {
  icon: LucideIcon;
  label: string;
  keys?: string[];
}

export function IconButton({ icon: Icon, label, keys, ...props }: Props) {
  const title = keys?.[0] ? `${label} (${spelled(keys[0])})` : label;
  return (
    <button type="button" className="icon" aria-label={label} title={title} {...props}>
      <Icon aria-hidden />
    </button>
  );
}
