import { ImageIcon } from "lucide-react";
import { Viewer } from "../dialogs/Viewer";
import { signed } from "../server/http";
import { useResults } from "../state/jobs";
import { showDialog } from "../state/overlays";
import { LossCurve } from "../ui/LossCurve";
import { Thumbnail } from "../ui/Thumbnail";
import { own } from "../workflow/model";

const FILES_SHOWN = 9;

/** What a node made in the last run: its files, or its loss curve. */
export function NodeResults({ id, isOutput }: { id: string; isOutput: boolean }) {
  const job = useResults(({ latestWithFiles }) => (isOutput ? latestWithFiles : undefined));
  const losses = useResults(({ latest }) => {
    const curve = own(latest?.nodes, id)?.losses;
    return curve?.length ? curve : undefined;
  });
  if (!isOutput) return losses ? <LossCurve losses={losses} /> : null;
  const files = job?.outputs.filter(({ node_id }) => node_id === id).slice(0, FILES_SHOWN) ?? [];
  return (
    <div className="pictures" data-count={files.length}>
      {!files.length && <ImageIcon aria-hidden />}
      {job &&
        files.map((output) =>
          output.type === "image" ? (
            <button key={output.url} type="button" onClick={() => showDialog(<Viewer first={{ job, output }} />)}>
              <Thumbnail url={output.url} name={output.name} />
            </button>
          ) : (
            <a key={output.url} href={signed(output.url)} download={output.name}>
              {output.name}
            </a>
          ),
        )}
    </div>
  );
}
