/** What floats above the page: at most one dialog and one menu, and passing messages. */

import { cloneElement, type ReactElement } from "react";
import { create } from "zustand";
import type { Point } from "../workflow/model";
import { capitalised } from "../workflow/words";

export interface Action {
  label: string;
  run(): unknown;
  keys?: string[];
  isDisabled?: boolean;
  isChecked?: boolean;
}

export interface Menu {
  at: Point;
  /** A line is drawn between sections. */
  sections: Action[][];
  opener: Element | null;
}

export interface Toast {
  id: number;
  text: string;
  tone: "plain" | "error";
  action?: Action;
}

const SECONDS_SHOWN = { plain: 5, error: 12 };
const TOASTS_SHOWN = 3;

export const useOverlays = create<{ dialog: ReactElement | null; menu: Menu | null; toasts: Toast[] }>(() => ({
  dialog: null,
  menu: null,
  toasts: [],
}));

let shown = 0;

/** With a new key, so that it inherits no state from a dialog of the same kind. */
export const showDialog = (dialog: ReactElement) =>
  useOverlays.setState({ dialog: cloneElement(dialog, { key: ++shown }) });
export const closeDialog = () => useOverlays.setState({ dialog: null });

/** At a point, or below an element. */
export function showMenu(place: Point | Element, ...sections: Action[][]): void {
  const box = place instanceof Element ? place.getBoundingClientRect() : { ...place, height: 0 };
  const at = { x: box.x, y: box.y + box.height };
  useOverlays.setState({ menu: { at, sections: sections.filter((it) => it.length), opener: document.activeElement } });
}

export function toast(text: string, tone: Toast["tone"] = "plain", action?: Action): void {
  const id = ++shown;
  useOverlays.setState(({ toasts }) => ({
    toasts: [...toasts.filter((other) => other.text !== text), { id, text, tone, action }].slice(-TOASTS_SHOWN),
  }));
  setTimeout(() => dismiss(id), SECONDS_SHOWN[tone] * 1000);
}

export function dismiss(id: number): void {
  useOverlays.setState(({ toasts }) => ({ toasts: toasts.filter((other) => other.id !== id) }));
}

export function messageOf(error: unknown): string {
  return capitalised(error instanceof Error ? error.message : String(error));
}

/** Does something that the user asked for, and tells them if it fails. */
export async function attempt(work: () => unknown): Promise<void> {
  try {
    await work();
  } catch (error) {
    toast(messageOf(error), "error");
  }
}
