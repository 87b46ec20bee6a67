"""Models that are downloaded when a workflow names them: our own list, and Hub ids."""

import logging
import re
import shutil
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

from latentloom.diffusion.diffusers_folders import FOLDER_SUFFIXES
from latentloom.diffusion.values import SHARDS_INDEX
from latentloom.engine.errors import LatentloomError
from latentloom.engine.folders import MODEL_SUFFIXES, Download, Offer, inside, staging_for

log = logging.getLogger(__name__)

DEMO, DEMO_VAE = "latentloom-demo.safetensors", "sd-vae-ft-mse.safetensors"
SD15, SDXL = "v1-5-pruned-emaonly-fp16.safetensors", "sd_xl_base_1.0.safetensors"
KONTEXT = "flux1-dev-kontext_fp8_scaled.safetensors"
APACHE, FLUX_DEV = "Apache-2.0", "FLUX.1 [dev] Non-Commercial License"
DENOISERS, ENCODERS, VAES = (f"split_files/{part}/" for part in ("diffusion_models", "text_encoders", "vae"))


def _offers(*rows: tuple[str, str, int, str]) -> dict[str, Offer]:
    return {file.rpartition("/")[2]: Offer(repository, file, size, licence) for repository, file, size, licence in rows}


# By model folder, and then by the name that a workflow uses.
CATALOGUE = {
    "checkpoints": _offers(
        ("Comfy-Org/stable-diffusion-v1-5-archive", SD15, 2130, "CreativeML OpenRAIL-M"),
        ("stabilityai/stable-diffusion-xl-base-1.0", SDXL, 6940, "CreativeML OpenRAIL++-M"),
        ("Comfy-Org/stable-diffusion-3.5-fp8", "sd3.5_large_fp8_scaled.safetensors", 14900, "Stability AI Community"),
        ("Comfy-Org/flux1-schnell", "flux1-schnell-fp8.safetensors", 17200, APACHE),
    )
    | {DEMO: Offer(None, DEMO, 0, APACHE)},
    "diffusion_models": _offers(
        ("Comfy-Org/flux1-dev", "flux1-dev.safetensors", 23800, FLUX_DEV),
        ("Comfy-Org/flux1-dev", DENOISERS + "flux1-fill-dev.safetensors", 23800, FLUX_DEV),
        ("Comfy-Org/flux1-kontext-dev_ComfyUI", DENOISERS + KONTEXT, 11900, FLUX_DEV),
        ("Comfy-Org/flux2-klein", DENOISERS + "flux-2-klein-4b.safetensors", 7750, APACHE),
        ("Comfy-Org/flux2-klein", DENOISERS + "flux-2-klein-base-4b.safetensors", 7750, APACHE),
        ("black-forest-labs/FLUX.2-klein-4b-fp8", "flux-2-klein-4b-fp8.safetensors", 4070, APACHE),
        ("Comfy-Org/z_image_turbo", DENOISERS + "z_image_turbo_bf16.safetensors", 12300, APACHE),
        ("Comfy-Org/z_image", DENOISERS + "z_image_bf16.safetensors", 12300, APACHE),
    ),
    "text_encoders": _offers(
        ("comfyanonymous/flux_text_encoders", "clip_l.safetensors", 246, "MIT"),
        ("comfyanonymous/flux_text_encoders", "t5xxl_fp16.safetensors", 9790, APACHE),
        ("comfyanonymous/flux_text_encoders", "t5xxl_fp8_e4m3fn_scaled.safetensors", 5160, APACHE),
        ("Comfy-Org/z_image_turbo", ENCODERS + "qwen_3_4b.safetensors", 8040, APACHE),
    ),
    "tokenizers": {  # every size of T5 has the same one
        "t5.json": Offer("google-t5/t5-small", "tokenizer.json", 1, APACHE),
        "qwen3.json": Offer("Qwen/Qwen3-4B", "tokenizer.json", 11, APACHE),
    },
    "vae": {DEMO_VAE: Offer("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors", 335, "MIT")}
    | _offers(
        ("Comfy-Org/z_image_turbo", VAES + "ae.safetensors", 335, APACHE),
        ("Comfy-Org/flux2-dev", VAES + "flux2-vae.safetensors", 336, APACHE),
    ),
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
PARTS = ("unet", "transformer", "text_encoder", "text_encoder_2", "text_encoder_3", "vae")


def from_catalogue(folder: Path, name: str) -> Download | None:
    if not (offer := CATALOGUE.get(folder.name, {}).get(name)):
        return None
    if offer.repository is None:
        return Download(Path(str(files("latentloom.demo") / name)), lambda: None)
    return _download(folder, name, offer.repository, offer.file, f"{offer.megabytes:,} MB, licence: {offer.licence}")


def from_catalogue_or_hub(folder: Path, name: str) -> Download | None:
    """OWNER/NAME is a whole repository, and hf://OWNER/NAME/FILE one file of any."""
    if folder.name not in CATALOGUE or not (hub_id := HUB_ID.fullmatch(name)):
        return from_catalogue(folder, name)
    looks_like_a_local_file = hub_id["file"] or name.lower().endswith(MODEL_SUFFIXES)
    if looks_like_a_local_file and not hub_id["scheme"]:
        return None
    return _download(
        folder, name.removeprefix("hf://"), hub_id["repository"], hub_id["file"], "see its page for the licence"
    )


def _download(folder: Path, name: str, repository: str, file: str | None, about: str) -> Download:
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
