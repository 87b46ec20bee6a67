import { Command } from "cmdk";
import { useState } from "react";
import { attempt, closeDialog } from "../state/overlays";
import { Dialog } from "../ui/Dialog";

export interface Choice {
  label: string;
  aside?: string;
  detail?: string;
  keywords?: string[];
  run(): unknown;
}

const CHOICES_SHOWN = 150;

/** A list to search and choose from. */
export function Picker({ title, choices, whenEmpty }: { title: string; choices: Choice[]; whenEmpty?: string }) {
  const [query, setQuery] = useState("");
  const found = choices
    .map((choice, index) => ({ choice, index, rank: rankOf(choice, query) }))
    .filter(({ rank }) => rank < Infinity)
    .sort((a, b) => a.rank - b.rank);
  const choose = ({ run }: Choice) => {
    closeDialog();
    attempt(run);
  };
  return (
    <Dialog title={title}>
      <Command label="Search" shouldFilter={false} vimBindings={false} loop>
        <Command.Input placeholder="Search" value={query} onValueChange={setQuery} />
        <Command.List>
          <Command.Empty>{(!choices.length && whenEmpty) || "Nothing matches."}</Command.Empty>
          {found.slice(0, CHOICES_SHOWN).map(({ choice, index }) => (
            <Command.Item key={index} value={`${index}`} onSelect={() => choose(choice)}>
              <strong>{choice.label}</strong>
              <small>{choice.aside}</small>
              {choice.detail && <p>{choice.detail}</p>}
            </Command.Item>
          ))}
        </Command.List>
        {found.length > CHOICES_SHOWN && <small>Type to search {found.length - CHOICES_SHOWN} more.</small>}
      </Command>
    </Dialog>
  );
}

/** Lower is better: the whole name, its start, words in it, and last words in the rest. Spaces do not count. */
function rankOf({ label, keywords = [], aside, detail }: Choice, query: string): number {
  const squeezed = (text: string) => text.toLowerCase().replaceAll(" ", "");
  const words = query.toLowerCase().split(" ").filter(Boolean);
  const names = [label, ...keywords].map(squeezed);
  const hasWords = (text: string) => words.every((word) => text.includes(word));
  const tests = [
    !words.length || names.includes(words.join("")),
    names.some((name) => name.startsWith(words.join(""))),
    names.some(hasWords),
    hasWords([label, aside, detail].join(" ").toLowerCase()),
  ];
  return tests.includes(true) ? tests.indexOf(true) : Infinity;
}
