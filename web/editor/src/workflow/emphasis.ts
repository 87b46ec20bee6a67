/** Raising and lowering the weight of words in a prompt. */

export interface Selected {
  text: string;
  start: number;
  end: number;
}

/** Changes the weight of the selection, or else of the (words:1.1) or the word around the caret. */
export function reweighted({ text, start, end }: Selected, change: number): Selected {
  const around = (pattern: RegExp) =>
    [...text.matchAll(pattern)].find((match) => match.index <= start && end <= match.index + match[0].length);
  const weighted = around(/\(([^()]+):(-?\d+(?:\.\d+)?)\)/g);
  const match = weighted ?? (start === end ? around(/[^\s,.()]+/g) : undefined);
  const [from, to] = match ? [match.index, match.index + match[0].length] : [start, end];
  const words = weighted?.[1] ?? text.slice(from, to);
  const weight = Number((Number(weighted?.[2] ?? 1) + change).toFixed(3));
  const replacement = weight === 1 || !words ? words : `(${words}:${weight})`;
  return { text: text.slice(0, from) + replacement + text.slice(to), start: from, end: from + replacement.length };
}
