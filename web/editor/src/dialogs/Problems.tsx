import { useEffect, useState } from "react";
import { chooseFile } from "../actions/inputs";
import { select } from "../canvas/store";
import { bringIntoView } from "../canvas/view";
import type { Problem } from "../server/replies";
import { useChecks } from "../state/checks";
import { current } from "../state/document";
import { download } from "../state/downloads";
import { attempt, closeDialog, messageOf } from "../state/overlays";
import { Dialog } from "../ui/Dialog";
import { DownloadButton } from "../ui/DownloadButton";
import { asText } from "../workflow/json";
import { NO_ITEMS, own } from "../workflow/model";
import { inputAt, nodeTypes, valueAt } from "../workflow/schema";
import { counted, labelOf, titleOf } from "../workflow/words";

function missingType({ node }: Problem): string | undefined {
  const type = own(current().nodes, node ?? "")?.type;
  return type === undefined || nodeTypes.has(type) ? undefined : type;
}

function missingFile({ code, node, input }: Problem) {
  if (code !== "value_not_in_list" || node === null || input === null) return undefined;
  const target = { node, input };
  const widget = inputAt(current(), target)?.widget;
  return widget && "folder" in widget
    ? { target, folder: widget.folder, name: asText(valueAt(current(), target)) }
    : undefined;
}

export const isMissing = (problem: Problem) => Boolean(missingType(problem) ?? missingFile(problem));

function reveal(nodes: string[]): void {
  closeDialog();
  select({ ...NO_ITEMS, nodes });
  bringIntoView({ ...NO_ITEMS, nodes });
}

/** All that stands between the workflow and a run. `onReady` is offered if downloads are all that does. */
export function Problems({ onReady }: { onReady?(): unknown }) {
  const { problems, downloads } = useChecks();
  const [isWaiting, setIsWaiting] = useState(false);
  const isReady = !problems.length && !downloads.length;
  useEffect(() => {
    if (!isReady) return;
    closeDialog();
    if (isWaiting && onReady) attempt(onReady);
  }, [isReady, isWaiting, onReady]);

  const types = Map.groupBy(problems.filter(missingType), missingType);
  const files = problems.flatMap((problem) => missingFile(problem) ?? []);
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
          {[...types].map(([type, uses]) => (
            <li key={type}>
              <button type="button" className="row" onClick={() => reveal(uses.flatMap(({ node }) => node ?? []))}>
                <strong>{type}</strong>
                <small>{counted(uses.length, "node")}</small>
              </button>
            </li>
          ))}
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
          {files.map(({ target, folder, name }) => (
            <li key={`${target.node}/${target.input}`}>
              <button type="button" className="row" onClick={() => reveal([target.node])}>
                <strong>{name}</strong>
                <small>Belongs in {folder}/</small>
              </button>
              <button type="button" onClick={() => attempt(() => chooseFile(target))}>
                Use another…
              </button>
            </li>
          ))}
        </ul>
        {others.length > 0 && <h2>Problems</h2>}
        <ul className="rows" aria-label="Problems">
          {others.map(({ node, input, message }) => {
            const culprit = own(current().nodes, node ?? "");
            return (
              <li key={`${node}/${input}/${message}`}>
                <button type="button" className="row" onClick={() => reveal(node === null ? [] : [node])}>
                  <strong>
                    {node && culprit ? titleOf(node, culprit) : "The workflow"}
                    {input && ` › ${labelOf(input)}`}
                  </strong>
                  <small>{messageOf(message)}</small>
                </button>
              </li>
            );
          })}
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
