import { Columns2, Grid2x2, RotateCcw } from "lucide-react";
import { useState } from "react";
import { openPicture } from "../actions/opening";
import { Comparison } from "../dialogs/Comparison";
import { SweepGrid } from "../dialogs/SweepGrid";
import { Viewer } from "../dialogs/Viewer";
import { loadHistory, useJobs } from "../state/jobs";
import { attempt, showDialog } from "../state/overlays";
import { type Picture, picturesIn } from "../state/pictures";
import { IconButton } from "../ui/IconButton";
import { Thumbnail } from "../ui/Thumbnail";

export function Gallery() {
  const pictures = picturesIn(useJobs(({ finished }) => finished));
  const cursor = useJobs((jobs) => jobs.cursor);
  /** Those chosen so far, while two are being chosen to compare. */
  const [chosen, setChosen] = useState<Picture[]>();
  const isChosen = ({ output }: Picture) => chosen?.some((other) => other.output.url === output.url);
  const choose = (picture: Picture) => {
    if (!chosen) return showDialog(<Viewer first={picture} />);
    if (isChosen(picture) || !chosen.length) return setChosen(isChosen(picture) ? [] : [picture]);
    showDialog(<Comparison pictures={[...chosen, picture]} />);
    setChosen(undefined);
  };
  return (
    <section className="gallery" aria-label="Gallery">
      <header>
        <h2>Gallery</h2>
        <small>{chosen && (chosen.length ? "choose the second" : "choose two pictures")}</small>
        <IconButton
          icon={Columns2}
          label="Compare two pictures"
          aria-pressed={chosen !== undefined}
          disabled={pictures.length < 2}
          onClick={() => setChosen(chosen ? undefined : [])}
        />
      </header>
      <div className="scrolling">
        {!pictures.length && !cursor && <small className="empty">Your pictures will appear here.</small>}
        <ul>
          {pictures.map((picture) => {
            const { job, output } = picture;
            return (
              <li key={`${job.id} ${output.url}`}>
                <button
                  type="button"
                  className="picture"
                  aria-pressed={isChosen(picture)}
                  onClick={() => choose(picture)}
                >
                  <Thumbnail url={output.url} name={output.name} />
                </button>
                <div className="tools">
                  {job.sweep && (
                    <IconButton
                      icon={Grid2x2}
                      label="Show its sweep"
                      onClick={() => job.sweep && showDialog(<SweepGrid id={job.sweep} />)}
                    />
                  )}
                  <IconButton
                    icon={RotateCcw}
                    label="Restore its workflow and seed"
                    onClick={() => attempt(() => openPicture(picture))}
                  />
                </div>
              </li>
            );
          })}
        </ul>
        {cursor !== null && (
          <button type="button" onClick={() => attempt(() => loadHistory(cursor))}>
            Show older
          </button>
        )}
      </div>
    </section>
  );
}
