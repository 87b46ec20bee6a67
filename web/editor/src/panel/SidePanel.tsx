import { openTemplate } from "../actions/files";
import * as api from "../server/api";
import { useTransfers } from "../state/downloads";
import { useJobs } from "../state/jobs";
import { attempt } from "../state/overlays";
import { useLoaded } from "../ui/useLoaded";
import { fileSize } from "../workflow/words";
import { Gallery } from "./Gallery";
import { Queue } from "./Queue";
import { Running } from "./Running";

export function SidePanel() {
  const downloadsEnded = useTransfers(({ transfers }) => transfers.filter(({ is_running }) => !is_running).length);
  return (
    <aside aria-label="Queue and gallery">
      <RunningJob />
      <Queue />
      <Gallery />
      <RealModels key={downloadsEnded} />
    </aside>
  );
}

function RunningJob() {
  const job = useJobs(({ running }) => running);
  return job && <Running job={job} />;
}

/** For as long as the user has no checkpoint of their own. */
function RealModels() {
  const suggestions = useLoaded(api.opening)?.suggestions;
  if (!suggestions?.length) return null;
  return (
    <section aria-label="Real models">
      <header>
        <h2>Get a real model</h2>
      </header>
      <small>The demo model is tiny, and paints only simple scenes.</small>
      {suggestions.map(({ title, template, offer }) => (
        <button
          key={template}
          type="button"
          className="suggestion"
          onClick={() => attempt(() => openTemplate(template))}
        >
          {title} <small>{fileSize(offer.megabytes)}</small>
        </button>
      ))}
    </section>
  );
}
