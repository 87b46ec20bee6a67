/** What the server sends. GET /v1/openapi.json describes jobs and sweeps, and web/studio the rest. */

import type { WorkflowFile } from "../workflow/model";

export interface Problem {
  code: string;
  message: string;
  node: string | null;
  input: string | null;
}

export interface Offer {
  folder: string;
  name: string;
  megabytes: number;
  licence: string;
}

export interface Check {
  problems: Problem[];
  /** What the server would change in order to run it, such as a model that it found in another folder. */
  notices: Problem[];
  downloads: Offer[];
}

export interface Verdict {
  node: string;
  runs: boolean;
  reason: string;
}

export interface TokenCount {
  node: string;
  input: string;
  tokens: number;
}

export interface FileChoice {
  name: string;
  offer: Offer | null;
}

export interface Transfer {
  folder: string;
  name: string;
  megabytes: number;
  is_running: boolean;
  error: string | null;
}

export interface Template {
  name: string;
  workflow: WorkflowFile;
}

interface Suggestion {
  title: string;
  template: string;
  offer: Offer;
}

export interface Opening {
  workflow: WorkflowFile;
  suggestions: Suggestion[];
}

export interface SavedWorkflow {
  name: string;
  modified: number;
  revision: string;
}

export interface JobOutput {
  node_id: string;
  name: string;
  type: "image" | "latent" | "text" | "file";
  url: string;
}

export type Losses = [step: number, loss: number][];

interface NodeReport {
  class_type: string;
  status: "cached" | "ran" | "running" | "stopped" | "not_run";
  seconds: number | null;
  losses: Losses;
}

interface Progress {
  value: number;
  current_node: string | null;
  current_node_class: string | null;
  step: number | null;
  steps: number | null;
}

export interface Job {
  id: string;
  status: "queued" | "running" | "done" | "failed" | "cancelled";
  created_at: string;
  started_at: string | null;
  completed_at: string | null;
  progress: Progress | null;
  outputs: JobOutput[];
  nodes: Record<string, NodeReport>;
  error: { message: string; node_id: string | null } | null;
  sweep?: string | null;
}

export interface JobPage {
  jobs: Job[];
  next_cursor: number | null;
}

export interface News {
  paused: boolean;
  /** Oldest first. */
  running: Job[];
  queued: string[];
  waiting: number;
  /** Why the first of them waits, if not just for its turn. */
  hindrance: string | null;
  ended: Job[];
  /** By job, where there is a new one. */
  previews: Record<string, string>;
}

export interface Cell {
  values: Record<string, unknown>;
  job: Job | null;
  error: string | null;
}

export interface Sweep {
  id: string;
  axes: { name: string; values: unknown[] }[];
  cells: Cell[];
  is_finished: boolean;
  urls: { self: string; grid: string; cancel: string };
}
