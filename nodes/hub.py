"""Fetching a file, or the needed part of a repository, from the Hugging Face Hub."""

import logging
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from latentloom.diffusion.diffusers_folders import FOLDER_SUFFIXES
from latentloom.diffusion.values import SHARDS_INDEX
from latentloom.engine.errors import LatentloomError
from latentloom.engine.folders import Download, inside, staging_for

log = logging.getLogger(__name__)

PARTS = ("unet", "transformer", "text_encoder", "text_encoder_2", "text_encoder_3", "vae")


def download(folder: Path, name: str, repository: str, file: str | None, about: str) -> Download:
    choose = _transformers_files if folder.name == "transformers" else _diffusers_files
    fetch = partial(_fetch_file, repository, file) if file else partial(_fetch_folder, repository, choose)
    path, page = inside(folder, name), f"https://huggingface.co/{repository}"
    terms = f"{name} from {page} ({about})"
    return Download(path, partial(_fetch_into_place, fetch, path, page, file, terms), terms)


def _fetch_into_place(fetch: Callable[[Path], Path], path: Path, page: str, file: str | None, terms: str) -> None:
    log.warning("Downloading %s", terms)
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
    wanted += [name for name in names if re.fullmatch(r"tokenizer(_\d)?/tokenizer\.json", name)]
    for part in PARTS:
        weights = (f for suffix in FOLDER_SUFFIXES for f in names if re.fullmatch(rf"{part}/\w+{re.escape(suffix)}", f))
        wanted += [f"{part}/config.json", chosen := next(weights, "")]
        if chosen.endswith(SHARDS_INDEX):
            wanted += [name for name in names if re.fullmatch(rf"{part}/\w+-\d+-of-\d+\.safetensors", name)]
    return [name for name in wanted if name in names]


def _transformers_files(names: list[str]) -> list[str]:
    names = [name for name in names if "/" not in name]
    weights = [n for n in names if n.endswith(".safetensors")] or [n for n in names if n.startswith("pytorch_model")]
    return weights + [name for name in names if name.endswith((".json", ".txt", ".model"))]
