import { Brush, Upload } from "lucide-react";
import { useShallow } from "zustand/shallow";
import { chooseFile } from "../actions/inputs";
import { uploadTo } from "../actions/uploading";
import { MaskEditor } from "../dialogs/MaskEditor";
import { inputUrl } from "../server/api";
import { useChecks } from "../state/checks";
import { attempt, showDialog } from "../state/overlays";
import { DownloadButton } from "../ui/DownloadButton";
import { askForFiles } from "../ui/disk";
import { Thumbnail } from "../ui/Thumbnail";
import { asText } from "../workflow/json";
import type { FileWidget } from "../workflow/schema";
import { labelOf } from "../workflow/words";
import type { ControlProps } from "./control";

const PICTURE = /\.(png|jpe?g|webp|gif|tiff?|bmp|avif)( \[\w+])?$/i;

export function FileControl({ target, input, given }: ControlProps<FileWidget>) {
  const name = asText(given ?? input.default);
  return (
    <button
      type="button"
      className="value"
      aria-label={labelOf(input.name)}
      aria-haspopup="dialog"
      title={name}
      onClick={() => attempt(() => chooseFile(target))}
    >
      {name.replace(/\.safetensors$/, "") || "Choose…"}
    </button>
  );
}

/** Below the name: a download for a model that is not here yet, or the means to upload and to paint a mask. */
export function FileExtras({ target, input, widget, given, onChange }: ControlProps<FileWidget>) {
  const name = asText(given ?? input.default);
  const offer = useChecks(
    useShallow(({ downloads }) => downloads.find((it) => it.folder === widget.folder && it.name === name)),
  );
  if (offer) return <DownloadButton offer={offer} />;
  if (!widget.is_upload) return null;
  const isFolder = widget.kind === "folder";
  return (
    <>
      <div className="buttons">
        <button type="button" onClick={() => attempt(async () => uploadTo(target, await askForFiles({ isFolder })))}>
          <Upload aria-hidden /> {isFolder ? "Upload a folder" : "Upload"}
        </button>
        {PICTURE.test(name) && (
          <button type="button" onClick={() => showDialog(<MaskEditor picture={name} onSaved={onChange} />)}>
            <Brush aria-hidden /> Paint mask
          </button>
        )}
      </div>
      {!isFolder && (
        <figure className="pictures">
          {PICTURE.test(name) ? <Thumbnail url={inputUrl(name)} name={name} /> : name || "Drop a file here"}
        </figure>
      )}
    </>
  );
}
