import { type ReactNode, useEffect, useState } from "react";
import { bypass, canBypass, isMissing, missingFiles, missingType, replaceFile } from "../actions/mending";
import { select } from "../canvas/store";
import { bringIntoView } from "../canvas/view";
import { isReady, useChecks } from "../state/checks";
import { current } from "../state/document";
import { download } from "../state/downloads";
import { attempt, closeDialog, messageOf } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { DownloadButton } from "../ui/DownloadButton";
import { NO_ITEMS } from "../workflow/model";
import { counted, labelOf, titleOf } from "../workflow/words";

function reveal(nodes: string[]): void {
  closeDialog();
  select({ ...NO_ITEMS, nodes });
  bringIntoView({ ...NO_ITEMS, nodes });
}

/** All that stands between the workflow and a run. `onReady` is offered if downloads are all that does. */
export function Problems({ onReady }: { onReady?(): unknown }) {
  const { problems, downloads } = useChecks();
  const [isWaiting, setIsWaiting] = useState(false);
  const isMended = useChecks(isReady);
  useEffect(() => {
    if (!isMended) return;
    closeDialog();
    if (isWaiting && onReady) attempt(onReady);
  }, [isMended, isWaiting, onReady]);

  const types = Map.groupBy(problems.filter(missingType), missingType);
  const files = missingFiles(problems);
  const others = problems.filter((problem) => !isMissing(problem));
  const downloadAll = () => {
    setIsWaiting(true);
    attempt(() => Promise.all(downloads.map(download)));
  };
  return (
    <Dialog title="Before this can run">
      <div className="scrolling">
        {types.size > 0 && <h2>Missing node types: delete or bypass these, or add a plug-in that has them</h2>}
        <ul className="rows" aria-label="Missing node types">
          {[...types].map(([type = "", uses]) => {
            const nodes = uses.flatMap(({ node }) => node ?? []);
            return (
              <Row key={type} title={type} detail={counted(nodes.length, "node")} nodes={nodes}>
                <Bypass nodes={nodes} />
              </Row>
            );
          })}
        </ul>
        {files.length + downloads.length > 0 && <h2>Missing models and files</h2>}
        <ul className="rows" aria-label="Missing models and files">
          {downloads.map((offer) => (
            <li key={`${offer.folder}/${offer.name}`}>
              <div className="row">
                <strong>{offer.name}</strong>
                <small>Licence: {offer.licence}</small>
              </div>
              <DownloadButton offer={offer} />
            </li>
          ))}
          {files.map((file) => {
            const { folder, name, targets } = file;
            const nodes = targets.map(({ node }) => node);
            return (
              <Row key={`${folder}/${name}`} title={name} detail={`Belongs in ${folder}/`} nodes={nodes}>
                <Bypass nodes={nodes} />
                <button type="button" onClick={() => attempt(() => replaceFile(file))}>
                  Use another…
                </button>
              </Row>
            );
          })}
        </ul>
        {others.length > 0 && <h2>Problems</h2>}
        <ul className="rows" aria-label="Problems">
          {others.map(({ node, input, message }) => (
            <Row
              key={`${node}/${input}/${message}`}
              title={`${node === null ? "The workflow" : titleOf(current(), node)}${input ? ` › ${labelOf(input)}` : ""}`}
              detail={messageOf(message)}
              nodes={node === null ? [] : [node]}
            />
          ))}
        </ul>
      </div>
      {onReady && !problems.length && (
        <footer>
          <button type="button" className="primary" onClick={downloadAll}>
            {isWaiting ? "Runs when it is here…" : "Download and run"}
          </button>
        </footer>
      )}
    </Dialog>
  );
}

function Row({
  title,
  detail,
  nodes,
  children,
}: {
  title: string;
  detail: string;
  nodes: string[];
  children?: ReactNode;
}) {
  return (
    <li>
      <button type="button" className="row" onClick={() => reveal(nodes)}>
        <strong>{title}</strong>
        <small>{detail}</small>
      </button>
      {children}
    </li>
  );
}

function Bypass({ nodes }: { nodes: string[] }) {
  if (!canBypass(nodes)) return null;
  return (
    <button type="button" onClick={() => bypass(nodes)}>
      Bypass
    </button>
  );
}
