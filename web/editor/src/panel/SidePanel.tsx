import { openTemplate } from "../actions/opening";
import * as api from "../server/api";
import { useTransfers } from "../state/downloads";
import { mainRunningJob, useJobs } from "../state/jobs";
import { attempt } from "../state/overlays";
import { useLoaded } from "../ui/useLoaded";
import { fileSize } from "../workflow/words";
import { Gallery } from "./Gallery";
import { Queue } from "./Queue";
import { Running } from "./Running";

const OTHERS_SHOWN = 3;

export function SidePanel() {
  const downloadsEnded = useTransfers(({ transfers }) => transfers.filter(({ is_running }) => !is_running).length);
  return (
    <aside aria-label="Queue and gallery">
      <Queue />
      <Gallery />
      <RunningJobs />
      <RealModels key={downloadsEnded} />
    </aside>
  );
}

/** Below the queue, since it grows and shrinks with every job, and would move those buttons under the pointer. */
function RunningJobs() {
  const running = useJobs((jobs) => jobs.running);
  const main = useJobs(mainRunningJob);
  const others = running.filter((job) => job !== main);
  return (
    <>
      {[...(main ? [main] : []), ...others.slice(0, OTHERS_SHOWN)].map((job) => (
        <Running key={job.id} job={job} isBrief={job !== main} />
      ))}
      {others.length > OTHERS_SHOWN && <small className="running">More jobs are running</small>}
    </>
  );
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
