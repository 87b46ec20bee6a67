"""Models that are downloaded when a workflow names them: our own list, and Hub ids."""

import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from latentloom.diffusion.checkpoint import FOLDER_SUFFIXES
from latentloom.engine.errors import LatentloomError
from latentloom.engine.folders import MODEL_SUFFIXES, Download, inside

# The repository of each file, by model folder.
CATALOGUE = {
    "checkpoints": {
        "v1-5-pruned-emaonly-fp16.safetensors": "Comfy-Org/stable-diffusion-v1-5-archive",
        "sd_xl_base_1.0.safetensors": "stabilityai/stable-diffusion-xl-base-1.0",
    },
}
HUB_ID = re.compile(r"(?P<scheme>hf://)?(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+))?", re.ASCII)
PARTS = ("unet", "text_encoder", "text_encoder_2", "vae")


def from_catalogue(folder: Path, name: str) -> Download | None:
    if repository := CATALOGUE.get(folder.name, {}).get(name):
        return _download(folder / name, repository, name)
    return None


def from_catalogue_or_hub(folder: Path, name: str) -> Download | None:
    """OWNER/NAME is a diffusers repository, and hf://OWNER/NAME/FILE one file of any repository."""
    if folder.name not in CATALOGUE or not (hub_id := HUB_ID.fullmatch(name)):
        return from_catalogue(folder, name)
    looks_like_a_local_file = hub_id["file"] or name.lower().endswith(MODEL_SUFFIXES)
    if looks_like_a_local_file and not hub_id["scheme"]:
        return None
    return _download(inside(folder, name.removeprefix("hf://")), hub_id["repository"], hub_id["file"])


def _download(path: Path, repository: str, file: str | None) -> Download:
    fetch = partial(_fetch_file, repository, file) if file else partial(_fetch_folder, repository)
    return Download(path, partial(_fetch_into_place, fetch, path, f"https://huggingface.co/{repository}", file))


def _fetch_into_place(fetch: Callable[[Path], Path], path: Path, page: str, file: str | None) -> None:
    # Hidden, and the same each time, so that a download resumes and is never taken for a model.
    staging = path.with_name(f".{path.name}.download")
    try:
        fetch(staging).replace(path)
    except Exception as error:
        if not path.exists():  # else another process got there first
            reason = str(error).strip().partition("\n")[0]
            advice = f"Get {file or 'the model'} from {page} and put it at {path}"
            raise LatentloomError(f"the Hub did not give {path.name}: {reason}\n{advice}") from error
    shutil.rmtree(staging, ignore_errors=True)


def _fetch_file(repository: str, file: str, staging: Path) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file, local_dir=staging))


def _fetch_folder(repository: str, staging: Path) -> Path:
    """Repositories hold their weights several times over; take one copy of each network."""
    from huggingface_hub import list_repo_files, snapshot_download

    files = list_repo_files(repository)
    if "model_index.json" not in files:
        raise ValueError("it is not a diffusers repository; name one of its files as hf://OWNER/NAME/FILE")
    wanted = ["model_index.json", "scheduler/scheduler_config.json"]
    for part in PARTS:
        weights = (f for suffix in FOLDER_SUFFIXES for f in files if re.fullmatch(rf"{part}/\w+{re.escape(suffix)}", f))
        wanted += [f"{part}/config.json", next(weights, "")]
    return Path(
        snapshot_download(repository, allow_patterns=[name for name in wanted if name in files], local_dir=staging)
    )
