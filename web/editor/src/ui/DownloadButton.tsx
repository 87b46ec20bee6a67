import { Download } from "lucide-react";
import type { Offer } from "../server/replies";
import { download, transferOf, useTransfers } from "../state/downloads";
import { attempt, messageOf } from "../state/overlays";
import { fileSize } from "../workflow/words";

export function DownloadButton({ offer }: { offer: Offer }) {
  const transfer = useTransfers(({ transfers }) => transferOf(transfers, offer));
  if (transfer?.is_running) {
    return (
      <div className="download">
        <progress aria-label={`Downloading ${offer.name}`} value={transfer.megabytes} max={offer.megabytes} />
        {fileSize(Math.min(transfer.megabytes, offer.megabytes))} of {fileSize(offer.megabytes)}
      </div>
    );
  }
  return (
    <>
      <div className="buttons">
        <button type="button" title={`Licence: ${offer.licence}`} onClick={() => attempt(() => download(offer))}>
          <Download aria-hidden /> {transfer?.error ? "Try again" : `Download ${fileSize(offer.megabytes)}`}
        </button>
      </div>
      {transfer?.error && (
        <p className="problem" title={transfer.error}>
          {messageOf(transfer.error)}
        </p>
      )}
    </>
  );
}
