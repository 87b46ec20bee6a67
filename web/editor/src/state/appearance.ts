/** The colour scheme, what scrolling does, and whether the side panel is open. */

import { create } from "zustand";
import { IS_MAC } from "../ui/keys";
import { preference } from "./preferences";

export const THEMES = ["system", "light", "dark"] as const;

const theme = preference("theme");
const panel = preference("panel");
const scrolling = preference("scrolling");

export const useAppearance = create(() => ({
  theme: theme.get() ?? "system",
  hasPanel: panel.get() !== "closed",
  scrolling: scrolling.get() ?? (IS_MAC ? "pans" : "zooms"), // a Mac most likely has a trackpad, which zooms by pinching
}));

export function setTheme(name: string): void {
  theme.set(name);
  document.documentElement.dataset.theme = name;
  useAppearance.setState({ theme: name });
}

export function setScrolling(effect: "pans" | "zooms"): void {
  scrolling.set(effect);
  useAppearance.setState({ scrolling: effect });
}

export function togglePanel(): void {
  const hasPanel = !useAppearance.getState().hasPanel;
  panel.set(hasPanel ? "open" : "closed");
  useAppearance.setState({ hasPanel });
}
