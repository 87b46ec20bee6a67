"""Masks."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np

from latentloom.diffusion.arrays import cycled, fade, overlap, with_channels
from latentloom.engine import pictures
from latentloom.engine.inputs import Choice, File, Int
from latentloom.engine.node import node
from latentloom.nodes.types import LONGEST_SIDE, Color, Fraction, Image, Mask, Offset, Side

Channel = Literal["red", "green", "blue", "alpha"]

OPERATIONS: dict[str, np.ufunc] = {"multiply": np.multiply, "add": np.add, "subtract": np.subtract}
LOGIC: dict[str, np.ufunc] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


@node("SolidMask", category="mask")
def solid_mask(value: Fraction = 1.0, width: Side = 512, height: Side = 512) -> Mask:
    """A mask of one value."""
    return np.full((1, height, width), value, np.float32)


@node("MaskToImage", category="mask")
def mask_to_image(mask: Mask) -> Image:
    """A mask as a grey picture."""
    return np.broadcast_to(mask[..., None], (*mask.shape, 3))


@node("ImageToMask", category="mask")
def image_to_mask(image: Image, channel: Channel = "red") -> Mask:
    """One channel of a picture. With alpha, the mask is where the picture is opaque."""
    return (with_channels(image, 4) if channel == "alpha" else image)[..., get_args(Channel).index(channel)]


@node("ImageColorToMask", category="mask")
def image_color_to_mask(image: Image, color: Color = 0) -> Mask:
    """Where a picture has exactly this colour, given as the number 0xRRGGBB."""
    matches = [
        (image[..., channel].clip(0, 1) * 255).round() == level for channel, level in enumerate(color.to_bytes(3))
    ]
    return np.all(matches, 0).astype(np.float32)


@node("LoadImageMask", category="mask", check=lambda values: pictures.check(values["image"]))
def load_image_mask(
    image: Annotated[Path, File("input")], channel: Literal["alpha", "red", "green", "blue"] = "alpha"
) -> Mask:
    """One channel of a picture. With alpha, the mask is where the picture is transparent."""
    mask = image_to_mask.function(pictures.read(image), channel)
    return 1 - mask if channel == "alpha" else mask


@node("InvertMask", category="mask")
def invert_mask(mask: Mask) -> Mask:
    """Everything but the mask."""
    return 1 - mask


@node("ThresholdMask", category="mask")
def threshold_mask(mask: Mask, value: Fraction = 0.5) -> Mask:
    """One where the mask is above the value, and zero elsewhere."""
    return (mask > value).astype(np.float32)


@node("MaskComposite", category="mask")
def mask_composite(
    destination: Mask,
    source: Mask,
    x: Offset = 0,
    y: Offset = 0,
    operation: Annotated[str, Choice((*OPERATIONS, *LOGIC))] = "multiply",
) -> Mask:
    """Combine two masks where they overlap."""
    there, here = overlap(destination, source, x, y)
    result, above = destination.copy(), cycled(source[:, *here], len(destination))
    below = result[:, *there]
    if operation in LOGIC:
        below[...] = LOGIC[operation](below.round(), above.round())
    else:
        OPERATIONS[operation](below, above, out=below)
    return result.clip(0, 1, out=result)


@node("FeatherMask", category="mask")
def feather_mask(mask: Mask, left: Offset = 0, top: Offset = 0, right: Offset = 0, bottom: Offset = 0) -> Mask:
    """Fade a mask toward the edges of its frame."""

    def ramp(length: int, at_start: int, at_end: int) -> Mask:
        # ComfyUI's far ramp lies one place further on and wraps round, and users' pictures depend on it.
        return fade(length, min(at_start, length), 0) * np.roll(fade(length, 0, min(at_end, length)), 1)

    return mask * ramp(mask.shape[1], top, bottom)[:, None] * ramp(mask.shape[2], left, right)


@node("GrowMask", category="mask")
def grow_mask(
    mask: Mask, expand: Annotated[int, Int(-LONGEST_SIDE, LONGEST_SIDE)] = 0, tapered_corners: bool = True
) -> Mask:
    """Grow a mask by this many pixels, or shrink it if the number is negative."""
    reach, result = min(abs(expand), sum(mask.shape[1:])), mask if expand >= 0 else -mask
    corners = (
        ((0, 1), (2, 1), (1, 0), (1, 2))
        if tapered_corners
        else [(row, column) for row in range(3) for column in range(3)]
    )
    grown, (_, height, width) = 0, mask.shape
    while grown < reach:
        # Copies of a shape that has grown by n leave no gaps if they lie up to n apart, so the steps can double.
        step = min(max(1, grown), reach - grown)
        down, across = min(step, height), min(step, width)
        padded = np.pad(result, ((0, 0), (down, down), (across, across)), "edge")
        for row, column in corners:
            result = np.maximum(result, padded[:, row * down :, column * across :][:, :height, :width])
        grown += step
    return result if expand >= 0 else -result
