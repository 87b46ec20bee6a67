"""Models that are downloaded when a workflow names them: our own list, and Hub ids."""

import re
import shutil
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

from latentloom.diffusion.diffusers_folders import FOLDER_SUFFIXES
from latentloom.engine.errors import LatentloomError
from latentloom.engine.folders import MODEL_SUFFIXES, Download, Offer, inside, staging_for

DEMO, DEMO_VAE = "latentloom-demo.safetensors", "sd-vae-ft-mse.safetensors"
SD15, SDXL = "v1-5-pruned-emaonly-fp16.safetensors", "sd_xl_base_1.0.safetensors"
# By model folder, and then by the name that a workflow uses.
CATALOGUE = {
    "checkpoints": {
        SD15: Offer("Comfy-Org/stable-diffusion-v1-5-archive", SD15, 2130, "CreativeML OpenRAIL-M"),
        SDXL: Offer("stabilityai/stable-diffusion-xl-base-1.0", SDXL, 6940, "CreativeML OpenRAIL++-M"),
        DEMO: Offer(None, DEMO, 0, "Apache-2.0"),
    },
    "vae": {DEMO_VAE: Offer("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors", 335, "MIT")},
    "transformers": {
        repository: Offer(repository, None, megabytes, licence)
        for repository, megabytes, licence in (
            ("Salesforce/blip-image-captioning-base", 990, "BSD-3-Clause"),
            ("openai/clip-vit-base-patch16", 600, "MIT"),
            ("facebook/dinov2-small", 90, "Apache-2.0"),
            ("microsoft/resnet-50", 100, "Apache-2.0"),
        )
    },
}
HUB_ID = re.compile(r"(?P<scheme>hf://)?(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+))?", re.ASCII)
PARTS = ("unet", "text_encoder", "text_encoder_2", "vae")


def from_catalogue(folder: Path, name: str) -> Download | None:
    if not (offer := CATALOGUE.get(folder.name, {}).get(name)):
        return None
    if offer.repository is None:
        return Download(Path(str(files("latentloom.demo") / name)), lambda: None)
    return _download(folder, name, offer.repository, offer.file)


def from_catalogue_or_hub(folder: Path, name: str) -> Download | None:
    """OWNER/NAME is a whole repository, and hf://OWNER/NAME/FILE one file of any."""
    if folder.name not in CATALOGUE or not (hub_id := HUB_ID.fullmatch(name)):
        return from_catalogue(folder, name)
    looks_like_a_local_file = hub_id["file"] or name.lower().endswith(MODEL_SUFFIXES)
    if looks_like_a_local_file and not hub_id["scheme"]:
        return None
    return _download(folder, name.removeprefix("hf://"), hub_id["repository"], hub_id["file"])


def _download(folder: Path, name: str, repository: str, file: str | None) -> Download:
    choose = _transformers_files if folder.name == "transformers" else _diffusers_files
    fetch = partial(_fetch_file, repository, file) if file else partial(_fetch_folder, repository, choose)
    path = inside(folder, name)
    return Download(path, partial(_fetch_into_place, fetch, path, f"https://huggingface.co/{repository}", file))


def _fetch_into_place(fetch: Callable[[Path], Path], path: Path, page: str, file: str | None) -> None:
    staging = staging_for(path)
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


def _fetch_folder(repository: str, choose: Callable[[list[str]], list[str]], staging: Path) -> Path:
    """Repositories hold their weights several times over; `choose` takes one copy of each network."""
    from huggingface_hub import list_repo_files, snapshot_download

    return Path(snapshot_download(repository, allow_patterns=choose(list_repo_files(repository)), local_dir=staging))


def _diffusers_files(names: list[str]) -> list[str]:
    if "model_index.json" not in names:
        raise ValueError("it is not a diffusers repository; name one of its files as hf://OWNER/NAME/FILE")
    wanted = ["model_index.json", "scheduler/scheduler_config.json"]
    for part in PARTS:
        weights = (f for suffix in FOLDER_SUFFIXES for f in names if re.fullmatch(rf"{part}/\w+{re.escape(suffix)}", f))
        wanted += [f"{part}/config.json", next(weights, "")]
    return [name for name in wanted if name in names]


def _transformers_files(names: list[str]) -> list[str]:
    names = [name for name in names if "/" not in name]
    weights = [n for n in names if n.endswith(".safetensors")] or [n for n in names if n.startswith("pytorch_model")]
    return weights + [name for name in names if name.endswith((".json", ".txt", ".model"))]
