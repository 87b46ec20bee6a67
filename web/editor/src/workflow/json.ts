/** JSON in which whole numbers stay exact: beyond 2^53 they are bigints. */

import { parse, stringify } from "lossless-json";

export function parseJson<T>(text: string): T {
  return parse(text, null, parseNumber) as T;
}

export function toJson(value: unknown, indent?: number): string {
  return stringify(value, null, indent) ?? "null";
}

export function parseNumber(text: string): number | bigint {
  return /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);
}

/** Any value of an input, as a person would type it. */
export function asText(value: unknown): string {
  return value === undefined || value === null ? "" : typeof value === "string" ? value : toJson(value);
}
