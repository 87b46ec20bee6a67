import { ImageIcon } from "lucide-react";
import { Viewer } from "../dialogs/Viewer";
import { signed } from "../server/http";
import { useResults } from "../state/jobs";
import { showDialog } from "../state/overlays";
import { LossCurve } from "../ui/LossCurve";
import { Thumbnail } from "../ui/Thumbnail";
import { own } from "../workflow/model";
import { type Shape, savesPictures } from "../workflow/schema";

const FILES_SHOWN = 9;

/** What a node made in the last run: its files, or its loss curve. */
export function NodeResults({ id, shape }: { id: string; shape: Shape }) {
  const job = useResults(({ latestWithFiles }) => (shape.is_output ? latestWithFiles : undefined));
  const losses = useResults(({ latest }) => {
    const curve = own(latest?.nodes, id)?.losses;
    return curve?.length ? curve : undefined;
  });
  if (!shape.is_output) return losses ? <LossCurve losses={losses} /> : null;
  const files = job?.outputs.filter(({ node_id }) => node_id === id).slice(0, FILES_SHOWN) ?? [];
  const pictures = files.filter(({ type }) => type === "image");
  return (
    <>
      {(savesPictures(shape) || pictures.length > 0) && (
        <div className="pictures">
          {!pictures.length && <ImageIcon aria-hidden />}
          {job &&
            pictures.map((output) => (
              <button key={output.url} type="button" onClick={() => showDialog(<Viewer first={{ job, output }} />)}>
                <Thumbnail url={output.url} name={output.name} />
              </button>
            ))}
        </div>
      )}
      {files
        .filter(({ type }) => type !== "image")
        .map(({ url, name }) => (
          <a key={url} className="file" href={signed(url)} download={name}>
            {name}
          </a>
        ))}
    </>
  );
}
