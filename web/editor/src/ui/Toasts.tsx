import { X } from "lucide-react";
import { useEffect, useRef } from "react";
import { attempt, dismiss, useOverlays } from "../state/overlays";
import { IconButton } from "./IconButton";

export function Toasts() {
  const toasts = useOverlays((overlays) => overlays.toasts);
  const layer = useRef<HTMLDivElement>(null);
  useEffect(() => {
    // Shown afresh, which puts it above a dialog.
    layer.current?.togglePopover(false);
    layer.current?.togglePopover(toasts.length > 0);
  }, [toasts]);
  return (
    <div ref={layer} className="toasts" popover="manual">
      {toasts.map(({ id, text, tone, action }) => (
        <div key={id} role={tone === "error" ? "alert" : "status"}>
          <p>{text}</p>
          {action && (
            <button type="button" onClick={() => attempt(action.run).then(() => dismiss(id))}>
              {action.label}
            </button>
          )}
          <IconButton icon={X} label="Dismiss" onClick={() => dismiss(id)} />
        </div>
      ))}
    </div>
  );
}
