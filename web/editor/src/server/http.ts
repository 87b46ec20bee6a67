/** Requests to the server that served this page. */

import { preference } from "../state/preferences";
import { parseJson, toJson } from "../workflow/json";

export const token = preference("token");

export class Refusal extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

type Body = Blob | FormData | object;

export async function request(method: string, path: string, body?: Body, signal?: AbortSignal): Promise<Response> {
  const secret = token.get();
  const response = await fetch(path, {
    method,
    headers: secret ? { Authorization: `Bearer ${secret}` } : {},
    body: body === undefined || body instanceof Blob || body instanceof FormData ? body : toJson(body),
    signal,
  }).catch((error) => {
    throw signal?.aborted ? error : new Refusal("unreachable", "The server cannot be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(error?.code ?? "failed", error?.message ?? `The server answered ${response.status}.`);
}

export async function call<T>(method: string, path: string, body?: Body, signal?: AbortSignal): Promise<T> {
  const text = await (await request(method, path, body, signal)).text();
  return parseJson<T>(text || "null");
}

export function withQuery(path: string, query: Record<string, string>): string {
  return `${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams(query)}`;
}

/** For a picture or a WebSocket, which cannot send a header. */
export function signed(path: string): string {
  const secret = token.get();
  return secret ? withQuery(path, { token: secret }) : path;
}
