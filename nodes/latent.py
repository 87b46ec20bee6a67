"""Latents: blank, in files and in batches."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.numpy

from latentloom.diffusion.arrays import cycled, part_of_batch
from latentloom.diffusion.families.family import Family
from latentloom.diffusion.families.flux2 import FLUX2
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.families.sd3 import SD3
from latentloom.diffusion.latent_space import factor_of
from latentloom.diffusion.values import Latent
from latentloom.engine import outputs
from latentloom.engine.context import Context
from latentloom.engine.events import Saved
from latentloom.engine.inputs import File, Int
from latentloom.engine.node import node
from latentloom.nodes.types import (
    LONGEST_SIDE,
    BatchIndex,
    BatchSize,
    BatchStart,
    FilePrefix,
    check_pixels,
    check_size,
)

Size = Annotated[int, Int(16, LONGEST_SIDE, step=8)]
TokenSize = Annotated[int, Int(16, LONGEST_SIDE, step=16)]


def check_canvas(values: Mapping[str, Any]) -> None:
    check_pixels(values)
    if (values.get("only") or 0) >= values.get("batch_size", math.inf):
        raise ValueError("only counts from 0, and must be below batch_size")


@node("EmptyLatentImage", "EmptyLatent", category="latent", check=check_canvas)
def empty_latent_image(
    width: Size = 512, height: Size = 512, batch_size: BatchSize = 1, only: BatchIndex | None = None
) -> Latent:
    """A blank canvas. Sides are rounded down to a multiple of 8. `only` paints just that one of the batch."""
    return _blank(SD1, width, height, batch_size, only)


@node("EmptySD3LatentImage", category="latent", check=check_canvas)
def empty_sd3_latent_image(
    width: TokenSize = 1024, height: TokenSize = 1024, batch_size: BatchSize = 1, only: BatchIndex | None = None
) -> Latent:
    """The same for SD3, FLUX.1 and Z-Image."""
    return _blank(SD3, width, height, batch_size, only)


@node("EmptyFlux2LatentImage", category="latent", check=check_canvas)
def empty_flux2_latent_image(
    width: TokenSize = 1024, height: TokenSize = 1024, batch_size: BatchSize = 1, only: BatchIndex | None = None
) -> Latent:
    """The same for FLUX.2, whose sides are rounded down to a multiple of 16."""
    return _blank(FLUX2, width, height, batch_size, only)


def _blank(family: Family, width: int, height: int, batch_size: int, only: int | None) -> Latent:
    size = height // family.latent_factor, width // family.latent_factor
    blank = np.zeros((batch_size if only is None else 1, family.latent_channels, *size), np.float32)
    return Latent(blank, part_of=None if only is None else (only, batch_size))


@node("SaveLatent", category="latent", hands_on="samples")
def save_latent(*, samples: Latent, filename_prefix: FilePrefix = "latents/Latentloom", context: Context) -> Saved:
    """Write a .latent file, as ComfyUI does, to the output folder."""
    height, width = (factor_of(samples.samples.shape[1]) * side for side in samples.samples.shape[2:])
    prefix = outputs.expand(filename_prefix, width=width, height=height, batch_num=0)
    # Without the empty tensor, ComfyUI takes the latent for a scaled one.
    tensors = {"latent_tensor": samples.samples, "latent_format_version_0": np.zeros(0, np.float32)}
    data = safetensors.numpy.save(tensors, dict(context.metadata()))
    return Saved("latents", (outputs.save(context.folders, "output", prefix, ".latent", data),))


@node("LoadLatent", category="latent")
def load_latent(latent: Annotated[Path, File("input")]) -> Latent:
    """Read a .latent file."""
    try:
        with safetensors.safe_open(latent, "numpy") as file:
            samples, is_unscaled = file.get_tensor("latent_tensor"), "latent_format_version_0" in file.keys()  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{latent.name} is not a latent file, or is damaged ({error})") from None
    if samples.ndim != 4 or not samples.size:
        raise ValueError(f"{latent.name} holds a latent of shape {samples.shape}, which is not a batch of pictures")
    return Latent(samples.astype(np.float32) / (1 if is_unscaled else SD1.latent_scale))


@node("LatentFromBatch", category="latent")
def latent_from_batch(samples: Latent, batch_index: BatchStart = 0, length: BatchSize = 1) -> Latent:
    """Some of a batch; a negative index counts from its end. Each keeps the first noise that it had in the whole."""
    count, mask = len(samples.samples), samples.noise_mask
    chosen = part_of_batch(count, batch_index, length)
    indices = tuple(samples.batch_index or range(count))[chosen]
    mask = None if mask is None else cycled(mask, count)[chosen]
    return replace(samples, samples=samples.samples[chosen], noise_mask=mask, batch_index=indices)


@node("RepeatLatentBatch", category="latent")
def repeat_latent_batch(samples: Latent, amount: Annotated[int, Int(1, 64)] = 1) -> Latent:
    """The batch several times over. Each copy gets noise of its own."""
    (count, _, height, width), indices = samples.samples.shape, samples.batch_index
    check_size(8 * width, 8 * height, count * amount)
    if indices:
        stride = max(indices) - min(indices) + 1
        indices = tuple(index + copy * stride for copy in range(amount) for index in indices)
    return replace(samples, samples=cycled(samples.samples, count * amount), batch_index=indices, part_of=None)
