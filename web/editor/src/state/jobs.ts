/** The server's queue and history, kept up to date. */

import { create } from "zustand";
import * as api from "../server/api";
import { follow } from "../server/feed";
import type { Job, News } from "../server/replies";
import { recheck } from "./checks";
import { amend, type Document, useDocument } from "./document";
import { refreshTransfers } from "./downloads";
import { attempt, messageOf, toast } from "./overlays";

interface Jobs extends Omit<News, "ended"> {
  isOffline: boolean;
  /** Newest first. */
  finished: Job[];
  /** Where older jobs continue. */
  cursor: number | null;
}

const JOBS_REMEMBERED = 1000;

export const useJobs = create<Jobs>(() => ({
  isOffline: false,
  paused: false,
  running: [],
  queued: [],
  waiting: 0,
  hindrance: null,
  previews: {},
  finished: [],
  cursor: null,
}));

/** For the open workflow: its running or latest job, and the latest that saved anything. */
export const useResults = create<{ latest?: Job; latestWithFiles?: Job }>(() => ({}));

function merged(jobs: Job[]): Job[] {
  const ended = jobs.filter((job) => job.started_at && job.completed_at);
  const gap = (a: string | null, b: string | null) => Date.parse(b ?? "") - Date.parse(a ?? "");
  // Two can end within one millisecond, which is all that a Date holds.
  const newestFirst = (a: Job, b: Job) => gap(a.completed_at, b.completed_at) || gap(a.started_at, b.started_at);
  return [...new Map(ended.map((job) => [job.id, job])).values()].sort(newestFirst);
}

export function remember(jobs: Job[]): void {
  useJobs.setState(({ finished }) => ({ finished: merged([...finished, ...jobs]) }));
}

export async function loadHistory(cursor?: number): Promise<void> {
  const [done, failed] = await Promise.all([api.jobs("done", cursor), cursor ? undefined : api.jobs("failed")]);
  remember([...done.jobs, ...(failed?.jobs ?? [])]);
  useJobs.setState({ cursor: done.next_cursor });
}

/** Those that this page started, whichever workflow it has open now. */
const ownJobs = new Set<string>();
/** By job, of those that failed while this page watched. It may learn only afterwards that one was its own. */
const untoldFailures = new Map<string, string>();

export function adoptJobs(document: Document, ids: string[]): void {
  amend(document, ({ jobs }) => ({ jobs: [...jobs, ...ids].slice(-JOBS_REMEMBERED) }));
  for (const id of ids) ownJobs.add(id);
  tellFailures();
}

function tellFailures(): void {
  for (const id of useDocument.getState().jobs) ownJobs.add(id); // a draft brings its own
  for (const [id, message] of untoldFailures) {
    if (ownJobs.has(id) && untoldFailures.delete(id)) toast(messageOf(message), "error");
  }
}

function currentNodes(running: Job[]): string {
  return running.map(({ progress }) => progress?.current_node).join();
}

/** The newest of the open workflow's, or else the newest of anyone's. */
export function mainRunningJob({ running }: Pick<Jobs, "running">): Job | undefined {
  const ours = useDocument.getState().jobs;
  return running.findLast(({ id }) => ours.includes(id)) ?? running.at(-1);
}

function onNews({ ended, previews, ...news }: News): void {
  const before = useJobs.getState();
  for (const { id, error } of ended) if (error) untoldFailures.set(id, error.message);
  if (ended.length) tellFailures();
  const runningIds = new Set(news.running.map(({ id }) => id));
  useJobs.setState({
    ...news,
    previews: Object.fromEntries(
      Object.entries({ ...before.previews, ...previews }).filter(([id]) => runningIds.has(id)),
    ),
    finished: ended.length ? merged([...before.finished, ...ended]) : before.finished,
  });
  // A node that finishes changes what is cached.
  if (ended.length || currentNodes(news.running) !== currentNodes(before.running)) recheck();
}

function selectResults(): void {
  const { running, finished } = useJobs.getState();
  const ours = new Set(useDocument.getState().jobs);
  const jobs = [...running.toReversed(), ...finished].filter(({ id }) => ours.has(id));
  useResults.setState({ latest: jobs[0], latestWithFiles: jobs.find(({ outputs }) => outputs.length) });
}

export function followJobs(onReconnect: () => Promise<void>): void {
  useJobs.subscribe(selectResults);
  useDocument.subscribe((now, before) => now.jobs !== before.jobs && selectResults());
  follow({
    onNews,
    onOpen() {
      if (useJobs.getState().isOffline) attempt(onReconnect);
      useJobs.setState({ isOffline: false });
      recheck();
      attempt(() => Promise.all([loadHistory(), refreshTransfers()]));
    },
    onClose: () => useJobs.setState({ isOffline: true, running: [] }),
  });
}
