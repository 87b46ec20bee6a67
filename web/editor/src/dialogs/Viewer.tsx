import { ChevronLeft, ChevronRight } from "lucide-react";
import { useState } from "react";
import { openPicture } from "../actions/opening";
import { loadAsInput } from "../actions/uploading";
import { useSummary } from "../panel/useSummary";
import { fileOf } from "../server/api";
import { signed } from "../server/http";
import { useJobs } from "../state/jobs";
import { attempt, showDialog } from "../state/overlays";
import { type Picture, picturesIn, placeInBatch } from "../state/pictures";
import { Dialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { duration, moment } from "../workflow/words";
import { SweepGrid } from "./SweepGrid";

export function Viewer({ first }: { first: Picture }) {
  const [picture, setPicture] = useState(first);
  const { job, output } = picture;
  const [isActualSize, setIsActualSize] = useState(false);
  const [size, setSize] = useState<string>();
  const pictures = picturesIn(useJobs(({ finished }) => finished));
  const index = pictures.findIndex((other) => other.output.url === output.url);
  const go = (step: number) => setPicture(pictures[index + step] ?? picture);
  const summary = useSummary(job.id);
  const [started, ended] = [Date.parse(job.started_at ?? ""), Date.parse(job.completed_at ?? "")];
  const facts = [
    size,
    summary?.seeds,
    placeInBatch(picture),
    ended && duration((ended - started) / 1000),
    ended && moment(ended),
  ];
  return (
    <Dialog
      title={output.name}
      size="large"
      onKeyDown={({ key }) => go(key === "ArrowLeft" ? -1 : key === "ArrowRight" ? 1 : 0)}
    >
      <div className="stage" data-actual-size={isActualSize}>
        <img
          src={signed(output.url)}
          alt={summary?.prompt ?? output.name}
          onLoad={({ currentTarget: it }) => setSize(`${it.naturalWidth} × ${it.naturalHeight}`)}
        />
      </div>
      <footer>
        <div className="caption">
          <p title={summary?.prompt}>{summary?.prompt}</p>
          <small>{facts.filter(Boolean).join(" · ")}</small>
        </div>
        <button type="button" aria-pressed={isActualSize} onClick={() => setIsActualSize(!isActualSize)}>
          Actual size
        </button>
        <IconButton icon={ChevronLeft} label="Newer" aria-disabled={index <= 0} onClick={() => go(-1)} />
        <IconButton icon={ChevronRight} label="Older" aria-disabled={!pictures[index + 1]} onClick={() => go(1)} />
        {job.sweep && (
          <button type="button" onClick={() => job.sweep && showDialog(<SweepGrid id={job.sweep} />)}>
            Show its sweep
          </button>
        )}
        <button type="button" onClick={() => attempt(async () => loadAsInput(await fileOf(output)))}>
          Use as an input
        </button>
        <a className="button" href={signed(output.url)} download={output.name}>
          Download
        </a>
        <button type="button" className="primary" onClick={() => attempt(() => openPicture(picture))}>
          Restore its workflow
        </button>
      </footer>
    </Dialog>
  );
}
