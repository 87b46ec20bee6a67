/** The colour scheme, and whether the side panel is open. */

import { create } from "zustand";
import { preference } from "./preferences";

export const THEMES = ["system", "light", "dark"] as const;

const theme = preference("theme");
const panel = preference("panel");

export const useAppearance = create(() => ({ theme: theme.get() ?? "system", hasPanel: panel.get() !== "closed" }));

export function setTheme(name: string): void {
  theme.set(name);
  document.documentElement.dataset.theme = name;
  useAppearance.setState({ theme: name });
}

export function togglePanel(): void {
  const hasPanel = !useAppearance.getState().hasPanel;
  panel.set(hasPanel ? "open" : "closed");
  useAppearance.setState({ hasPanel });
}
