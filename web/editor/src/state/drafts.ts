/**
 * Every change is written to the browser's storage at once, as a draft.
 *
 * A page writes only to a draft that it owns, and gives it up when it closes. So a reload carries on with the same
 * draft, while a second tab starts from a copy and neither can overwrite the other.
 */

import { create } from "zustand";
import { parseJson, toJson } from "../workflow/json";
import type { WorkflowFile } from "../workflow/model";
import { placed } from "../workflow/placing";
import { type Document, type Facts, isUnsaved, open, useDocument } from "./document";
import { preference } from "./preferences";

export interface Draft {
  version: typeof VERSION;
  id: string;
  owner: string | null;
  updated: number;
  hasChanges: boolean;
  facts: Facts;
  workflow: WorkflowFile;
}

const VERSION = 1;
const PREFIX = "latentloom:draft:";
const UNCHANGED_KEPT_MILLISECONDS = 7 * 24 * 3600 * 1000;

const randomId = () => crypto.getRandomValues(new BigUint64Array(1)).join("");
const page = randomId();
const draftOfTab = preference("draft", "sessionStorage");
let resuming: Draft | undefined;

/** True while the browser refuses to store the draft, being full or set to store nothing. */
export const useIsUnprotected = create(() => false);

function read(id: string | null): Draft | undefined {
  try {
    const draft = parseJson<Draft | null>(localStorage.getItem(PREFIX + id) ?? "null");
    return draft?.version === VERSION ? draft : undefined;
  } catch {
    return undefined; // damaged, and left as it is
  }
}

/** Newest first. */
function drafts(): Draft[] {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    return keys.flatMap((key) => read(key.slice(PREFIX.length)) ?? []).sort((a, b) => b.updated - a.updated);
  } catch {
    return [];
  }
}

export const otherUnsavedDrafts = () => drafts().filter(({ id, hasChanges }) => hasChanges && id !== draftOfTab.get());
export const discard = ({ id }: Draft) => localStorage.removeItem(PREFIX + id);
export const lastDraft = (): Draft | undefined => read(draftOfTab.get()) ?? drafts()[0];

export function resume(listed: Draft): void {
  const draft = read(listed.id) ?? listed; // another tab may have changed it, or taken it, since it was listed
  const workflow = placed(draft.workflow);
  resuming = draft;
  open(workflow, draft.facts, draft.hasChanges);
  resuming = undefined;
}

function write(document: Document): void {
  const { name, revision, spent, jobs, history } = document;
  const stored = read(draftOfTab.get());
  const id = stored && (stored.owner === page || resuming) ? stored.id : randomId();
  const draft: Draft = {
    version: VERSION,
    id,
    owner: page,
    updated: Date.now(),
    hasChanges: isUnsaved(document),
    facts: { name, revision, spent, jobs },
    workflow: history.present,
  };
  try {
    localStorage.setItem(PREFIX + id, toJson(draft));
    draftOfTab.set(id);
    useIsUnprotected.setState(false);
  } catch {
    useIsUnprotected.setState(true);
  }
}

function release(): Draft | undefined {
  const draft = read(draftOfTab.get());
  if (draft?.owner !== page) return undefined;
  localStorage.setItem(PREFIX + draft.id, toJson({ ...draft, owner: null }));
  return draft;
}

export function keepDrafts(): void {
  for (const draft of drafts().slice(1)) {
    if (!draft.hasChanges && Date.now() - draft.updated > UNCHANGED_KEPT_MILLISECONDS) discard(draft);
  }
  useDocument.subscribe((document, before) => {
    if (document.serial !== before.serial) {
      const left = release();
      if (left && !left.hasChanges) discard(left);
      draftOfTab.set(resuming?.id ?? "");
      if (resuming?.owner) return; // another tab's, so it is copied only when it changes
    }
    write(document);
  });
  addEventListener("pagehide", release);
  addEventListener("beforeunload", (event) => {
    if (isAtRisk()) event.preventDefault();
  });
}

export const isAtRisk = () => useIsUnprotected.getState() && isUnsaved(useDocument.getState());
