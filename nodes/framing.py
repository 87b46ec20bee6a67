"""Sizing, cutting, turning and mirroring pictures, masks and latents."""

import math
from dataclasses import replace
from typing import Annotated, Literal, get_args

import numpy as np

from latentloom.diffusion.values import Latent
from latentloom.engine.inputs import Int
from latentloom.engine.node import node
from latentloom.nodes.types import LONGEST_SIDE, Image, LatentOffset, Mask, Megapixels, Offset, Side

Rotation = Literal["none", "90 degrees", "180 degrees", "270 degrees"]
Mirror = Literal["x-axis: vertically", "y-axis: horizontally"]
LatentSide = Annotated[int, Int(64, LONGEST_SIDE, step=8)]
SMALLEST_LATENT_CUT = 8
Proportions = Literal[
    "1:1 (Square)",
    "2:3 (Portrait Photo)",
    "3:2 (Photo)",
    "3:4 (Portrait Standard)",
    "4:3 (Standard)",
    "9:16 (Portrait Widescreen)",
    "16:9 (Widescreen)",
    "21:9 (Ultrawide)",
]


@node("ResolutionSelector", category="framing", outputs=("width", "height"))
def resolution_selector(
    aspect_ratio: Proportions = "1:1 (Square)",
    megapixels: Megapixels = 1.0,
    multiple: Annotated[int, Int(8, 128, 4)] = 8,
) -> tuple[int, int]:
    """The sides of a picture of these proportions and about this area, in units of 1024 × 1024."""
    across, down = map(int, aspect_ratio.split()[0].split(":"))
    unit = 1024 * math.sqrt(megapixels / (across * down))
    return round(across * unit / multiple) * multiple, round(down * unit / multiple) * multiple


@node("ImageCrop", category="framing")
def image_crop(image: Image, width: Side = 512, height: Side = 512, x: Offset = 0, y: Offset = 0) -> Image:
    """A rectangle of a picture, or as much of it as there is."""
    return image[:, _span(y, height, image.shape[1]), _span(x, width, image.shape[2])]


@node("CropMask", category="framing")
def crop_mask(mask: Mask, x: Offset = 0, y: Offset = 0, width: Side = 512, height: Side = 512) -> Mask:
    """The same for a mask."""
    return image_crop.function(mask, width, height, x, y)


@node("LatentCrop", category="framing")
def latent_crop(
    samples: Latent, width: LatentSide = 512, height: LatentSide = 512, x: LatentOffset = 0, y: LatentOffset = 0
) -> Latent:
    """The same for a latent, in pixels."""
    rows, columns = (
        _span(start // 8, length // 8, whole, SMALLEST_LATENT_CUT)
        for start, length, whole in zip((y, x), (height, width), samples.samples.shape[2:], strict=True)
    )
    return replace(samples, samples=samples.samples[..., rows, columns])


def _span(start: int, length: int, whole: int, least: int = 1) -> slice:
    """A start beyond the end is pulled back, so that something is left."""
    return slice(first := max(0, min(start, whole - least)), first + length)


@node("ImageRotate", category="framing")
def image_rotate(image: Image, rotation: Rotation = "none") -> Image:
    """Turn a picture clockwise."""
    return np.rot90(image, -get_args(Rotation).index(rotation), (1, 2))


@node("LatentRotate", category="framing")
def latent_rotate(samples: Latent, rotation: Rotation = "none") -> Latent:
    """Turn a latent clockwise."""
    return replace(samples, samples=np.rot90(samples.samples, -get_args(Rotation).index(rotation), (2, 3)))


@node("ImageFlip", category="framing")
def image_flip(image: Image, flip_method: Mirror = "x-axis: vertically") -> Image:
    """Mirror a picture."""
    return np.flip(image, 1 + get_args(Mirror).index(flip_method))


@node("LatentFlip", category="framing")
def latent_flip(samples: Latent, flip_method: Mirror = "x-axis: vertically") -> Latent:
    """Mirror a latent."""
    return replace(samples, samples=np.flip(samples.samples, 2 + get_args(Mirror).index(flip_method)))
