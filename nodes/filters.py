"""Changing a picture's colours and detail."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np

from latentloom.diffusion.arrays import cycled, with_channels
from latentloom.engine.bands import in_bands
from latentloom.engine.inputs import Choice, Float, Int
from latentloom.engine.node import node
from latentloom.nodes.types import Fraction, Image, check_size

Radius = Annotated[int, Int(1, 31)]
Spread = Annotated[float, Float(0.1, 10, step=0.01)]


def _screen(below: Image, above: Image) -> Image:
    return below + above - below * above


def _overlay(below: Image, above: Image) -> Image:
    return np.where(below > 0.5, _screen(above, 2 * below - 1), above * 2 * below)


def _soft_light(below: Image, above: Image) -> Image:
    lightest = np.where(below > 0.25, np.sqrt(below.clip(0)), below * (4 - below * (12 - 16 * below)))
    return below + (2 * above - 1) * np.where(above > 0.5, lightest - below, below - below**2)


# As in W3C's "Compositing and Blending", except that ComfyUI's difference keeps its sign.
BLENDS: dict[str, Callable[[Image, Image], Image]] = {
    "normal": lambda below, above: above,
    "multiply": np.multiply,
    "screen": _screen,
    "overlay": _overlay,
    "soft_light": _soft_light,
    "difference": np.subtract,
}


@node("ImageInvert", category="filters")
def image_invert(image: Image) -> Image:
    """The negative, as transparent as the picture."""
    in_bands(partial(np.subtract, 1), image, negative := np.empty(image.shape, image.dtype))
    negative[..., 3:] = image[..., 3:]
    return negative


@node("ImageBlend", category="filters")
def image_blend(
    image1: Image,
    image2: Image,
    blend_factor: Fraction = 0.5,
    blend_mode: Annotated[str, Choice(tuple(BLENDS))] = "normal",
) -> Image:
    """Lay the second picture over the first, cut and scaled to its size."""
    from latentloom.diffusion.resizing import resize_image

    count, (_, height, width, channels) = max(len(image1), len(image2)), image1.shape
    check_size(width, height, count)
    below = cycled(image1, count)
    above = cycled(resize_image(with_channels(image2, channels), width, height, "bicubic", crop=True), count)
    result = BLENDS[blend_mode](below, above) - below
    result *= blend_factor
    result += below
    return result.clip(0, 1, out=result)


@node("ImageBlur", category="filters")
def image_blur(image: Image, blur_radius: Radius = 1, sigma: Spread = 1.0) -> Image:
    """A Gaussian blur that ends at the radius. `sigma` is in units of that radius."""
    from latentloom.diffusion.blurring import blurred

    return blurred(image, blur_radius, sigma)


@node("ImageSharpen", category="filters")
def image_sharpen(
    image: Image, sharpen_radius: Radius = 1, sigma: Spread = 1.0, alpha: Annotated[float, Float(0, 5, step=0.01)] = 1.0
) -> Image:
    """An unsharp mask: add 10 × `alpha` times what such a blur takes away."""
    from latentloom.diffusion.blurring import sharpened

    return sharpened(image, sharpen_radius, sigma, 10 * alpha)
