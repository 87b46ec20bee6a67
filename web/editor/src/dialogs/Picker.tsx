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
  const [place, setPlace] = useState("0");
  const found = choices
    .map((choice) => ({ choice, rank: rankOf(choice, query) }))
    .filter(({ rank }) => rank < Infinity)
    .sort((a, b) => a.rank - b.rank);
  const search = (text: string) => {
    setQuery(text);
    setPlace("0");
  };
  const choose = ({ run }: Choice) => {
    closeDialog();
    attempt(run);
  };
  return (
    <Dialog title={title}>
      <Command label="Search" shouldFilter={false} vimBindings={false} value={place} onValueChange={setPlace} loop>
        <Command.Input placeholder="Search" value={query} onValueChange={search} />
        <Command.List key={query}>
          <Command.Empty>{(!choices.length && whenEmpty) || "Nothing matches."}</Command.Empty>
          {found.slice(0, CHOICES_SHOWN).map(({ choice }, index) => (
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

/** Lower is better: the whole name, then names that hold every word, then words found anywhere. Ties keep their order. */
function rankOf({ label, keywords = [], aside, detail }: Choice, query: string): number {
  const squeezed = (text: string) => text.toLowerCase().replaceAll(" ", "");
  const words = query.toLowerCase().split(" ").filter(Boolean);
  const names = [label, ...keywords].map(squeezed);
  const hasWords = (text: string) => words.every((word) => text.includes(word));
  if (!words.length || names.includes(words.join(""))) return 0;
  if (names.some(hasWords)) return 1;
  return hasWords([...names, aside, detail].join(" ").toLowerCase()) ? 2 : Infinity;
}
