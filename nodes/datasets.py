"""Training data: loading, captioning and encoding it."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

from latentloom.diffusion.training.values import Dataset, DatasetLatents, DatasetTexts
from latentloom.diffusion.values import Clip, Vae
from latentloom.engine.context import Context
from latentloom.engine.inputs import File, Folder, Int
from latentloom.engine.node import node
from latentloom.nodes import dataset_files
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Image, check_size

CATEGORY = "datasets"


@node("LoadDataset", category=CATEGORY)
def load_dataset(
    folder: Annotated[Path, Folder("input")],
    resolution: Annotated[int, Int(16, 4096, step=8)] = 512,
    default_caption: str = "",
) -> Dataset:
    """A folder of pictures with captions in .txt files or metadata.jsonl, sorted into buckets by their shape."""
    examples = dataset_files.read(folder, resolution).examples
    return Dataset(
        tuple(replace(one, caption=default_caption or None) if one.caption is None else one for one in examples)
    )


@node("CaptionDataset", category=CATEGORY)
def caption_dataset(
    *,
    dataset: Dataset,
    model_name: Annotated[Path, File("transformers", usual="Salesforce/blip-image-captioning-base")],
    prefix: str = "",
    runtime: Runtime,
    context: Context,
) -> Dataset:
    """Write the missing captions with a BLIP-style model. Each starts with `prefix`."""
    from latentloom.diffusion.vision import caption

    def captioned(path: Path) -> str:
        return f"{prefix} {caption(runtime.residency, model_name, dataset_files.opaque(path))}".strip()

    examples = context.counted(dataset.examples)
    return Dataset(tuple(replace(one, caption=captioned(one.path)) if one.caption is None else one for one in examples))


@node("VAEEncodeDataset", category=CATEGORY)
def vae_encode_dataset(dataset: Dataset, vae: Vae, runtime: Runtime, context: Context) -> DatasetLatents:
    """The latents of a dataset's pictures."""
    from latentloom.diffusion.vae import encode

    pictures = (dataset_files.pixels(example)[None] for example in context.counted(dataset.examples))
    latents = (encode(runtime.residency, vae, picture, lambda done, total: None) for picture in pictures)
    return DatasetLatents(dataset.paths, tuple(latent.samples[0] for latent in latents))


@node("CLIPEncodeDataset", category=CATEGORY)
def clip_encode_dataset(dataset: Dataset, clip: Clip, runtime: Runtime, context: Context) -> DatasetTexts:
    """The encodings of a dataset's captions. These are plain text: brackets in them are not weights."""
    from latentloom.diffusion.text import encode_caption

    if missing := [example.path.name for example in dataset.examples if example.caption is None]:
        advice = "add .txt files, set default_caption, or use CaptionDataset"
        raise ValueError(f"{len(missing)} of the pictures have no caption, such as {missing[0]}; {advice}")
    captions = tuple(example.caption or "" for example in dataset.examples)
    distinct = context.counted(sorted({"", *captions}))
    encodings = tuple((text, encode_caption(runtime.residency, clip, text)) for text in distinct)
    return DatasetTexts(dataset.paths, clip, captions, encodings)


@node("DatasetImages", category=CATEGORY)
def dataset_images(dataset: Dataset, side: Annotated[int, Int(16, 4096)] = 256, *, context: Context) -> Image:
    """A dataset's pictures as one batch of squares."""
    check_size(side, side, len(dataset.examples))
    return np.stack(
        [dataset_files.pixels(replace(example, size=(side, side))) for example in context.counted(dataset.examples)]
    )
