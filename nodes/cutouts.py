"""Inpainting a picture of any size: cutting out the part around the mask, and pasting the result back."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from latentloom.diffusion.arrays import Window, cycled, pasted, with_channels
from latentloom.engine.node import node
from latentloom.nodes.types import Image, Mask, Megapixels, check_size

GRID = 16  # no VAE crops a side that this divides


@dataclass(frozen=True)
class Cutout:
    whole: Image
    opacity: Mask  # of what is pasted back, at the size that it has in the whole
    left: int
    top: int
    painted_size: tuple[int, int]  # height and width, without the padding


@node("ImageCutout", category="inpainting")
def image_cutout(image: Image, mask: Mask, megapixels: Megapixels = 1.0) -> tuple[Image, Mask, Cutout]:
    """The masked part with its surroundings, shrunk if it is over `megapixels`. A small picture stays whole."""
    from latentloom.diffusion.resizing import resize_image, resize_mask, shrunk_mask

    check_size(image.shape[2], image.shape[1], len(mask))
    mask, area = resize_mask(mask, image.shape[2], image.shape[1]), megapixels * 1024**2
    rows, columns = _surroundings(mask, area)
    part, opacity = image[:, rows, columns], mask[:, rows, columns]
    factor = min(1, math.sqrt(area / opacity[0].size))
    height, width = (max(1, round(side * factor)) for side in opacity.shape[1:])
    margins = ((0, 0), (0, -height % GRID), (0, -width % GRID))
    check_size(width + margins[2][1], height + margins[1][1], max(len(image), len(mask)))
    return (
        np.pad(resize_image(part, width, height, "area"), (*margins, (0, 0)), "edge"),
        np.pad(shrunk_mask(opacity, width, height), margins, "edge"),
        Cutout(image, opacity, columns.start, rows.start, (height, width)),
    )


def _surroundings(mask: Mask, area: float) -> Window:
    """Twice as long each way as what is masked, and of about this area at least, as far as the picture reaches."""
    if not mask.any():
        raise ValueError("the mask is empty: make the part to repaint transparent, or paint a mask in the editor")

    def span(places: ArrayLike, whole: int, across: int) -> slice:
        first, last = np.flatnonzero(places)[[0, -1]].tolist()
        length = min(whole, max(2 * (last + 1 - first), math.ceil(area / min(across, math.sqrt(area)))))
        start = max(0, min((first + last + 1 - length) // 2, whole - length))
        return slice(start, start + length)

    _, height, width = mask.shape
    return span(mask.any((0, 2)), height, width), span(mask.any((0, 1)), width, height)


@node("ImagePasteCutout", category="inpainting")
def image_paste_cutout(image: Image, cutout: Cutout) -> Image:
    """Put a repainted cutout back. Outside the mask, no pixel changes."""
    from latentloom.diffusion.resizing import resize_image

    (height, width), (_, full_height, full_width) = cutout.painted_size, cutout.opacity.shape
    if image.shape[1:3] != (padded := (height + -height % GRID, width + -width % GRID)):
        raise ValueError(f"the cutout was {padded[1]}×{padded[0]}, but the image is {image.shape[2]}×{image.shape[1]}")
    check_size(cutout.whole.shape[2], cutout.whole.shape[1], len(image))
    part = resize_image(image[:, :height, :width], full_width, full_height, "bicubic").clip(0, 1)
    whole = cycled(cutout.whole, max(len(cutout.whole), len(image)))
    below, above = (one.transpose(0, 3, 1, 2) for one in (whole, with_channels(part, whole.shape[-1])))
    return pasted(below, above, cutout.left, cutout.top, cutout.opacity).transpose(0, 2, 3, 1)
