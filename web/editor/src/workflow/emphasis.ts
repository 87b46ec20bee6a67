/** Raising and lowering the weight of words in a prompt. */

export interface Selected {
  text: string;
  start: number;
  end: number;
}

// An escaped bracket, as in `name_\(series\)`, is part of the words.
const BRACKETED = /(?<!\\)\(((?:\\[()]|[^()])+?)(?::(-?\d*\.?\d+))?(?<!\\)\)/g;
const WORD = /(?:\\[()]|[^\s,.()])+/g;
const BARE_BRACKETS = 1.1;

/** Changes the weight of the (words) or (words:1.2) around the selection, or else of it or the word at the caret. */
export function reweighted({ text, start, end }: Selected, change: number): Selected {
  const around = (pattern: RegExp) =>
    [...text.matchAll(pattern)].find((match) => match.index <= start && end <= match.index + match[0].length);
  const weighted = around(BRACKETED);
  const match = weighted ?? (start === end ? around(WORD) : undefined);
  const [from, to] = match ? [match.index, match.index + match[0].length] : [start, end];
  const words = weighted?.[1] ?? text.slice(from, to);
  const weight = Number((Number(weighted ? (weighted[2] ?? BARE_BRACKETS) : 1) + change).toFixed(3));
  const replacement = weight === 1 || !words ? words : `(${words}:${weight})`;
  return { text: text.slice(0, from) + replacement + text.slice(to), start: from, end: from + replacement.length };
}
