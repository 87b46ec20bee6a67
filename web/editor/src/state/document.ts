/** The workflow that is open, with its history and what is known about its runs. */

import { produce } from "immer";
import { create } from "zustand";
import { advance, begin, type History, redo, undo } from "../workflow/history";
import { allItems, countOf, EMPTY, type Workflow } from "../workflow/model";
import { checkSize } from "../workflow/placing";
import type { Spent } from "../workflow/seeds";

export interface Facts {
  name: string;
  /** Of the file on the server that this came from, if any. */
  revision: string | null;
  spent: Spent;
  /** The jobs that were started from it, whose results its nodes show. */
  jobs: string[];
}

export interface Document extends Facts {
  history: History<Workflow>;
  /** The workflow as it was opened or last saved. */
  saved: Workflow | null;
  /** Counts the workflows that this page has opened. */
  serial: number;
}

const FRESH: Facts = { name: "Untitled", revision: null, spent: {}, jobs: [] };
const PAUSE_THAT_ENDS_A_STEP = 1500;

export const useDocument = create<Document>(() => ({ ...FRESH, history: begin(EMPTY), saved: EMPTY, serial: 0 }));

export const current = (): Workflow => useDocument.getState().history.present;
export const isUnsaved = ({ history, saved }: Document): boolean => history.present !== saved;

export function useWorkflow<T>(select: (workflow: Workflow) => T): T {
  return useDocument(({ history }) => select(history.present));
}

export function open(workflow: Workflow, facts: Partial<Facts> = {}, hasChanges = false): void {
  const saved = hasChanges ? null : workflow;
  useDocument.setState(({ serial }) => ({ ...FRESH, ...facts, history: begin(workflow), saved, serial: serial + 1 }));
}

let lastEdit = 0;

/** One step of the history. Edits in quick succession that share a topic make one step together. */
export function edit(change: (draft: Workflow) => void, topic?: string): void {
  const next = produce(current(), (draft) => void change(draft));
  checkSize(countOf(allItems(next)));
  const { history } = useDocument.getState();
  const isAfterPause = Date.now() - lastEdit > PAUSE_THAT_ENDS_A_STEP;
  lastEdit = Date.now();
  useDocument.setState({ history: advance(isAfterPause ? { ...history, topic: undefined } : history, next, topic) });
}

export const undoEdit = () => useDocument.setState(({ history }) => ({ history: undo(history) }));
export const redoEdit = () => useDocument.setState(({ history }) => ({ history: redo(history) }));

/** Applies what a slow request learned, unless another workflow has been opened since `document`. */
export function amend(document: Document, change: (now: Document) => Partial<Document>): void {
  if (useDocument.getState().serial === document.serial) useDocument.setState(change);
}
