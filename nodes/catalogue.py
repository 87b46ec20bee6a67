"""Models that are downloaded when a workflow names them: our own list, and Hub ids."""

import re
from importlib.resources import files
from pathlib import Path

from latentloom.engine.folders import MODEL_SUFFIXES, Download, Offer
from latentloom.nodes.hub import download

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


def from_catalogue(folder: Path, name: str) -> Download | None:
    if not (offer := CATALOGUE.get(folder.name, {}).get(name)):
        return None
    if offer.repository is None:
        return Download(Path(str(files("latentloom.demo") / name)), lambda: None)
    return download(folder, name, offer.repository, offer.file, f"{offer.megabytes:,} MB, licence: {offer.licence}")


def from_catalogue_or_hub(folder: Path, name: str) -> Download | None:
    """OWNER/NAME is a whole repository, and hf://OWNER/NAME/FILE one file of any."""
    if folder.name not in CATALOGUE or not (hub_id := HUB_ID.fullmatch(name)):
        return from_catalogue(folder, name)
    looks_like_a_local_file = hub_id["file"] or name.lower().endswith(MODEL_SUFFIXES)
    if looks_like_a_local_file and not hub_id["scheme"]:
        return None
    return download(
        folder, name.removeprefix("hf://"), hub_id["repository"], hub_id["file"], "see its page for the licence"
    )
