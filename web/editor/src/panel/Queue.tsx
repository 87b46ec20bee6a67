import { ArrowDown, ArrowUp, ArrowUpToLine, ListX, Pause, Play, X } from "lucide-react";
import { useState } from "react";
import { useShallow } from "zustand/shallow";
import * as api from "../server/api";
import { useJobs } from "../state/jobs";
import { attempt, showMenu } from "../state/overlays";
import { IconButton } from "../ui/IconButton";
import { counted } from "../workflow/words";
import { useSummary } from "./useSummary";

const DRAGGED_JOB = "application/x-latentloom-job";

export function Queue() {
  const { paused, waiting, hindrance } = useJobs(
    useShallow(({ paused, waiting, hindrance }) => ({ paused, waiting, hindrance })),
  );
  const queued = useJobs(useShallow((jobs) => jobs.queued));
  const clear = { label: `Cancel ${counted(waiting, "waiting job")}`, run: api.clearQueue };
  return (
    <section className="queue" aria-label="Queue">
      <header>
        <h2>Queue</h2>
        <small>{[paused && "paused", waiting && `${waiting} waiting`].filter(Boolean).join(" · ") || "empty"}</small>
        {waiting > 0 && (
          <IconButton
            icon={ListX}
            label="Clear the queue"
            onClick={(event) => showMenu(event.currentTarget, [clear])}
          />
        )}
        <IconButton
          icon={paused ? Play : Pause}
          label={paused ? "Resume the queue" : "Pause the queue"}
          onClick={() => attempt(() => api.setPaused(!paused))}
        />
      </header>
      {hindrance && <small>The first job is {hindrance}.</small>}
      <ol>
        {queued.map((id, position) => (
          <Waiting key={id} id={id} position={position} isLast={position === waiting - 1} />
        ))}
      </ol>
    </section>
  );
}

function Waiting({ id, position, isLast }: { id: string; position: number; isLast: boolean }) {
  const summary = useSummary(id);
  const [isAimedAt, setIsAimedAt] = useState(false);
  const moveTo = (to: number) => () => attempt(() => api.move(id, to));
  return (
    <li
      draggable
      data-aimed-at={isAimedAt}
      onDragStart={({ dataTransfer }) => dataTransfer.setData(DRAGGED_JOB, id)}
      onDragOver={(event) => {
        if (!event.dataTransfer.types.includes(DRAGGED_JOB)) return;
        event.preventDefault();
        setIsAimedAt(true);
      }}
      onDragLeave={() => setIsAimedAt(false)}
      onDrop={({ dataTransfer }) => {
        const dragged = dataTransfer.getData(DRAGGED_JOB);
        setIsAimedAt(false);
        if (dragged) attempt(() => api.move(dragged, position));
      }}
    >
      <p title={summary?.prompt}>{summary?.prompt || "Job"}</p>
      <small>{summary?.seeds}</small>
      <div className="tools">
        {position > 1 && <IconButton icon={ArrowUpToLine} label="Run next" onClick={moveTo(0)} />}
        <IconButton icon={ArrowUp} label="Move up" disabled={position === 0} onClick={moveTo(position - 1)} />
        <IconButton icon={ArrowDown} label="Move down" disabled={isLast} onClick={moveTo(position + 1)} />
        <IconButton icon={X} label="Remove from the queue" onClick={() => attempt(() => api.cancel(id))} />
      </div>
    </li>
  );
}
