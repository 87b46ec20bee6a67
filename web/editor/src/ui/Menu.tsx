import * as Dropdown from "@radix-ui/react-dropdown-menu";
import { Check } from "lucide-react";
import { Fragment } from "react";
import { flushSync } from "react-dom";
import { type Action, attempt, useOverlays } from "../state/overlays";
import { spelled } from "./keys";

/** The one menu, wherever it was asked for. Hundreds of nodes would be slow with a menu of their own for each input. */
export function Menu() {
  const menu = useOverlays((overlays) => overlays.menu);
  if (!menu) return null;
  const close = () => useOverlays.setState({ menu: null });
  const leave = (action?: Action) => {
    flushSync(close);
    if (menu.opener instanceof HTMLElement) menu.opener.focus({ preventScroll: true });
    if (action) attempt(action.run);
  };
  return (
    <Dropdown.Root key={`${menu.at.x} ${menu.at.y}`} open modal={false} onOpenChange={close}>
      <Dropdown.Trigger
        className="menu-anchor"
        aria-label="Menu"
        tabIndex={-1}
        style={{ left: menu.at.x, top: menu.at.y }}
      />
      <Dropdown.Content
        className="menu"
        align="start"
        sideOffset={4}
        collisionPadding={8}
        loop
        onEscapeKeyDown={() => leave()}
        onCloseAutoFocus={(event) => event.preventDefault()}
      >
        {menu.sections.map((section, index) => (
          <Fragment key={section[0]?.label}>
            {index > 0 && <Dropdown.Separator />}
            {section.map((action) => (
              <Dropdown.Item
                key={action.label}
                disabled={action.isDisabled}
                onClick={() => action.isDisabled || leave(action)}
              >
                {action.label}
                {action.isChecked && <Check role="img" aria-label="(chosen)" />}
                {action.keys?.[0] && <kbd aria-hidden>{spelled(action.keys[0])}</kbd>}
              </Dropdown.Item>
            ))}
          </Fragment>
        ))}
      </Dropdown.Content>
    </Dropdown.Root>
  );
}
