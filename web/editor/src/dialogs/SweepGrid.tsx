import { useEffect, useState } from "react";
import { openJob } from "../actions/opening";
import * as api from "../server/api";
import { signed } from "../server/http";
import type { Cell, Sweep } from "../server/replies";
import { useJobs } from "../state/jobs";
import { attempt } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { Thumbnail } from "../ui/Thumbnail";
import { asText } from "../workflow/json";
import { own } from "../workflow/model";
import { labelOf } from "../workflow/words";

/** The last axis runs across, and the others down. */
export function SweepGrid({ id }: { id: string }) {
  const sweep = useSweep(id);
  const across = sweep?.axes.at(-1);
  if (!sweep || !across) return null;
  const down = sweep.axes.slice(0, -1);
  const rows = [...Map.groupBy(sweep.cells, (_, index) => Math.floor(index / across.values.length))];
  const done = sweep.cells.filter(({ job }) => !job || job.completed_at).length;
  return (
    <Dialog title="Sweep" size="fitted">
      <div className="scrolling">
        <table className="sweep">
          <thead>
            <tr>
              {down.length > 0 && <td />}
              {across.values.map((value, column) => (
                <th key={column} scope="col">
                  <Setting name={across.name} value={value} />
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map(([row, cells]) => (
              <tr key={row}>
                {down.length > 0 && (
                  <th scope="row">
                    {down.map(({ name }) => (
                      <Setting key={name} name={name} value={cells[0]?.values[name]} />
                    ))}
                  </th>
                )}
                {cells.map((cell, column) => (
                  <td key={column}>
                    <CellView cell={cell} />
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <footer>
        <small>
          {sweep.is_finished ? "Click a picture to open its workflow." : `${done} of ${sweep.cells.length} done`}
        </small>
        {sweep.is_finished ? (
          <a className="button" href={signed(sweep.urls.grid)} download="sweep.png">
            Download the grid
          </a>
        ) : (
          <button type="button" onClick={() => attempt(() => api.cancelSweep(sweep))}>
            Cancel the rest
          </button>
        )}
      </footer>
    </Dialog>
  );
}

/** Asked for again whenever the queue moves, but one request at a time. */
function useSweep(id: string): Sweep | undefined {
  const queue = useJobs(
    ({ running, waiting, finished, isOffline }) =>
      isOffline || `${running.map(({ id }) => id)} ${waiting} ${finished.length}`,
  );
  const [known, setKnown] = useState<{ sweep?: Sweep; queue?: unknown }>({});
  const [isAsking, setIsAsking] = useState(false);
  useEffect(() => {
    if (isAsking || queue === true || queue === known.queue || known.sweep?.is_finished) return;
    setIsAsking(true);
    let { sweep } = known;
    attempt(async () => {
      sweep = await api.sweep(id);
    }).then(() => {
      setKnown({ sweep, queue });
      setIsAsking(false);
    });
  }, [id, queue, known, isAsking]);
  return known.sweep;
}

function Setting({ name, value }: { name: string; value: unknown }) {
  return (
    <p title={`${name} = ${asText(value)}`}>
      <small>{labelOf(name.replace(/.*\./, ""))}</small> {asText(value)}
    </p>
  );
}

function CellView({ cell: { job, error, values } }: { cell: Cell }) {
  const picture = job?.outputs.findLast(({ type }) => type === "image");
  const preview = useJobs(({ previews }) => own(previews, job?.id ?? ""));
  const fault = error ?? job?.error?.message;
  const name = Object.values(values).map(asText).join(", ");
  return (
    <button
      type="button"
      disabled={!job}
      title={fault}
      onClick={() => job && attempt(() => openJob(job, picture?.name ?? "Sweep"))}
    >
      {picture ? (
        <Thumbnail url={picture.url} name={name} />
      ) : preview ? (
        <img src={`data:image/jpeg;base64,${preview}`} alt="Preview" />
      ) : (
        <span className={fault ? "problem" : undefined}>{fault ?? job?.status}</span>
      )}
    </button>
  );
}
