/** What the server says of the open workflow, asked again shortly after every change. */

import { create } from "zustand";
import * as api from "../server/api";
import { Refusal } from "../server/http";
import type { Check, Verdict } from "../server/replies";
import { address } from "../workflow/model";
import { dueSeeds, withNextSeeds } from "../workflow/seeds";
import { type Document, useDocument } from "./document";

interface Checks extends Check {
  /** For each node that the outputs need. Null while that is unknown, as when there are problems. */
  verdicts: Map<string, Verdict> | null;
  /** By NODE.INPUT. */
  tokens: Map<string, number>;
}

const UNKNOWN: Checks = { problems: [], notices: [], downloads: [], verdicts: null, tokens: new Map() };
const DELAY_MILLISECONDS = 120;

export const useChecks = create<Checks>(() => UNKNOWN);

export const isReady = ({ problems, downloads }: Check) => !problems.length && !downloads.length;

let isDue = false;
let asking = new AbortController();
let latest = Promise.resolve();

export function recheck(): void {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    checkNow().catch(() => {}); // offline; reconnecting asks again
  }, DELAY_MILLISECONDS);
}

/** Resolves once the problems and downloads are known. The slower answers follow. */
export function checkNow(): Promise<void> {
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  latest = ask(signal).catch((error) => (signal.aborted ? latest : Promise.reject(error))); // a newer one will do
  return latest;
}

async function ask(signal: AbortSignal): Promise<void> {
  const { history, spent } = useDocument.getState();
  const workflow = { ...withNextSeeds(history.present, spent), layout: undefined };
  const { problems, notices, downloads } = await api.check(workflow, signal).catch(asProblem);
  useChecks.setState({ problems, notices, downloads, ...(problems.length && { verdicts: null }) });
  void Promise.allSettled([problems.length || askForPlan(workflow, signal), askForTokens(workflow, signal)]);
}

function asProblem(error: unknown): Check {
  if (!(error instanceof Refusal)) throw error;
  if (error.code === "unreachable") {
    useChecks.setState({ verdicts: null }); // they were of an earlier workflow
    throw error;
  }
  return {
    problems: [{ code: error.code, message: error.message, node: null, input: null }],
    notices: [],
    downloads: [],
  };
}

async function askForPlan(workflow: object, signal: AbortSignal): Promise<void> {
  const verdicts = await api.plan(workflow, signal);
  useChecks.setState({ verdicts: verdicts && new Map(verdicts.map((verdict) => [verdict.node, verdict])) });
}

async function askForTokens(workflow: object, signal: AbortSignal): Promise<void> {
  const counts = await api.tokens(workflow, signal);
  useChecks.setState({ tokens: new Map(counts.map((count) => [address(count), count.tokens])) });
}

export function keepChecking(): void {
  const due = ({ history, spent }: Document) => dueSeeds(history.present, spent).map(address).join();
  useDocument.subscribe((now, before) => {
    const parts = ["nodes", "inputs", "outputs"] as const;
    const hasChanged = parts.some((part) => now.history.present[part] !== before.history.present[part]);
    if (now.serial !== before.serial) {
      useChecks.setState(UNKNOWN);
      checkNow().catch(() => {});
    } else if (hasChanged || due(now) !== due(before)) recheck();
  });
  addEventListener("focus", recheck); // a model may have been put in its folder meanwhile
}
