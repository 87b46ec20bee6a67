import type { Job } from "../server/replies";
import { useJobs } from "../state/jobs";
import { LossCurve } from "../ui/LossCurve";
import { own } from "../workflow/model";
import { duration, spaced } from "../workflow/words";
import { useSecondsLeft } from "./timeLeft";
import { useSummary } from "./useSummary";

/** A brief one has no picture and no curve. */
export function Running({ job, isBrief }: { job: Job; isBrief: boolean }) {
  const preview = useJobs(({ previews }) => !isBrief && own(previews, job.id));
  const summary = useSummary(job.id);
  const secondsLeft = useSecondsLeft(job);
  const { value = 0, current_node, current_node_class, step, steps } = job.progress ?? {};
  const losses = own(job.nodes, current_node ?? "")?.losses;
  return (
    <section className="running" aria-label="Running">
      {preview && <img src={`data:image/jpeg;base64,${preview}`} alt="Preview" />}
      {losses && !isBrief && <LossCurve losses={losses} />}
      <p title={summary?.prompt}>{summary?.prompt || "Running"}</p>
      <progress aria-label="Progress" value={step && steps ? step / steps : value} />
      <small>
        <span>
          {current_node_class ? spaced(current_node_class) : "Starting"}
          {steps && ` · ${step} of ${steps}`}
        </span>
        {secondsLeft !== undefined && (
          <span>{secondsLeft < 10 ? `${Math.ceil(secondsLeft)} s` : duration(secondsLeft)} left</span>
        )}
      </small>
    </section>
  );
}
