import type { Action } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { spelled } from "../ui/keys";

/** Those that the browser, React Flow or a widget handles. */
const OTHERS = [
  ["Copy, cut", "$mod+c", "$mod+x"],
  ["Paste", "$mod+v"],
  ["Paste with incoming links", "$mod+Shift+v"],
  ["Select many", "$mod+drag", "Shift+click"],
  ["Next node or input", "Tab"],
  ["Select the focused node", "Enter"],
  ["Move the selection", "Arrows"],
  ["Step a number", "↑ ↓"],
  ["Weight words in a prompt", "$mod+↑ ↓"],
];

export function Shortcuts({ commands }: { commands: Action[] }) {
  const rows = [...commands.map(({ label, keys = [] }) => [label.replace("…", ""), ...keys]), ...OTHERS];
  return (
    <Dialog title="Keyboard shortcuts" size="wide">
      <dl className="shortcuts">
        {rows
          .filter((row) => row.length > 1)
          .map(([label, ...keys]) => (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{keys.map(spelled).join(", ")}</dd>
            </div>
          ))}
      </dl>
    </Dialog>
  );
}
