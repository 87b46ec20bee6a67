"""Models from transformers that look at pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from torch import Tensor

from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import ModelError, WeightsFile

LONGEST_CAPTION = 60


class Viewer(NamedTuple):
    model: Any
    processor: Any

    def inputs(self, **given: object) -> Any:
        return self.processor(**given, return_tensors="pt").to(self.model.device)


def load(folder: Path, kind: str, target: torch.device) -> Viewer:
    """`kind` is the name of one of transformers' Auto classes. No code in the folder is run."""
    options = {"local_files_only": True, "trust_remote_code": False}
    try:
        model, report = getattr(transformers, kind).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **options
        )
        processor = transformers.AutoProcessor.from_pretrained(folder, **options)
    except (OSError, ValueError) as error:
        raise ModelError(f"{folder.name} cannot be used here: {str(error).splitlines()[0]}") from None
    if report["missing_keys"]:
        raise ModelError(f"{folder.name} cannot be used here: it lacks {min(report['missing_keys'])}")
    return Viewer(model.to(target).eval().requires_grad_(False), processor)


def resident(residency: Residency, folder: Path, kind: str) -> Viewer:
    files = tuple(WeightsFile.at(path) for path in sorted(folder.glob("*.*")))
    return residency.other((kind, files), lambda: (viewer := load(folder, kind, residency.device.target), viewer.model))


@torch.inference_mode()
def caption(residency: Residency, folder: Path, picture: Image.Image) -> str:
    viewer = resident(residency, folder, "AutoModelForImageTextToText")
    pixels = viewer.inputs(images=picture)["pixel_values"]
    (tokens,) = viewer.model.generate(pixel_values=pixels, max_new_tokens=LONGEST_CAPTION, do_sample=False)
    return viewer.processor.decode(tokens, skip_special_tokens=True).strip()


@torch.inference_mode()
def features(residency: Residency, folder: Path, pictures: Sequence[Image.Image]) -> Tensor:
    viewer = resident(residency, folder, "AutoModel")
    return viewer.model(**viewer.inputs(images=list(pictures))).pooler_output.flatten(1).cpu()


@torch.inference_mode()
def likeness(residency: Residency, folder: Path, pictures: Sequence[Image.Image], prompt: str) -> Tensor:
    """The cosine between each picture and the prompt, as a CLIP model sees them."""
    viewer = resident(residency, folder, "AutoModelForZeroShotImageClassification")
    inputs = viewer.inputs(images=list(pictures), text=[prompt])
    if (length := inputs["input_ids"].shape[1]) > (room := viewer.model.config.text_config.max_position_embeddings):
        raise ValueError(f"the prompt has {length} tokens, and {folder.name} reads only {room}")
    result = viewer.model(**inputs)
    return torch.cosine_similarity(result.image_embeds, result.text_embeds).cpu()
