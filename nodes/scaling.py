"""Changing the size of pictures and latents."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from latentloom.diffusion.values import Latent, UpscaleModel
from latentloom.engine.context import Context
from latentloom.engine.inputs import Float, Int
from latentloom.engine.node import node
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Image, LatentOffset, Megapixels, Offset, check_size

ImageMethod = Literal["nearest-exact", "bilinear", "area", "bicubic", "lanczos"]
LatentMethod = Literal["nearest-exact", "bilinear", "area", "bicubic", "bislerp"]
Crop = Literal["disabled", "center"]
Factor = Annotated[float, Float(0.01, 8, step=0.01)]
SMALLEST_LATENT_SIDE = 64


@node("ImageScale", category="scaling")
def image_scale(
    image: Image,
    upscale_method: ImageMethod = "nearest-exact",
    width: Offset = 512,
    height: Offset = 512,
    crop: Crop = "disabled",
) -> Image:
    """Resize pictures. A side of 0 follows from the other."""
    if not (width or height):
        return image
    aspect = image.shape[2] / image.shape[1]
    return _resized_image(image, width or height * aspect, height or width / aspect, upscale_method, crop)


@node("ImageScaleBy", category="scaling")
def image_scale_by(image: Image, upscale_method: ImageMethod = "nearest-exact", scale_by: Factor = 1.0) -> Image:
    """Resize pictures by a factor."""
    return _resized_image(image, image.shape[2] * scale_by, image.shape[1] * scale_by, upscale_method)


@node("ImageScaleToTotalPixels", category="scaling")
def image_scale_to_total_pixels(
    image: Image,
    upscale_method: ImageMethod = "nearest-exact",
    megapixels: Megapixels = 1.0,
    resolution_steps: Annotated[int, Int(1, 256)] = 1,
    only_shrink: bool | None = None,
) -> Image:
    """Resize pictures to an area, in units of 1024 × 1024, with sides that are multiples of `resolution_steps`."""
    factor = math.sqrt(int(megapixels * 1024**2) / (image.shape[1] * image.shape[2]))
    factor = min(factor, 1) if only_shrink else factor
    height, width = (max(1, round(side * factor / resolution_steps)) * resolution_steps for side in image.shape[1:3])
    return _resized_image(image, width, height, upscale_method)


@node("GetImageSize", category="scaling", outputs=("width", "height", "batch_size"))
def get_image_size(image: Image) -> tuple[int, int, int]:
    """The size of pictures, and how many there are."""
    count, height, width, _ = image.shape
    return width, height, count


@node("ImageUpscaleWithModel", category="scaling")
def image_upscale_with_model(upscale_model: UpscaleModel, image: Image, runtime: Runtime, context: Context) -> Image:
    """Enlarge pictures with a trained model, tile by tile."""
    from latentloom.diffusion.upscaling import upscale

    return upscale(runtime.residency, upscale_model, image, context.progress)


@node("LatentUpscale", category="scaling")
def latent_upscale(
    samples: Latent,
    upscale_method: LatentMethod = "nearest-exact",
    width: LatentOffset = 512,
    height: LatentOffset = 512,
    crop: Crop = "disabled",
) -> Latent:
    """Resize latents to a size in pixels. A side of 0 follows from the other."""
    if not (width or height):
        return samples
    aspect = samples.samples.shape[3] / samples.samples.shape[2]
    width, height = (side and max(SMALLEST_LATENT_SIDE, side) for side in (width, height))
    width, height = (
        max(SMALLEST_LATENT_SIDE, round(side)) for side in (width or height * aspect, height or width / aspect)
    )
    return _resized_latent(samples, width // 8, height // 8, upscale_method, crop)


@node("LatentUpscaleBy", category="scaling")
def latent_upscale_by(
    samples: Latent, upscale_method: LatentMethod = "nearest-exact", scale_by: Factor = 1.5
) -> Latent:
    """Resize latents by a factor."""
    height, width = (max(1, round(side * scale_by)) for side in samples.samples.shape[2:])
    return _resized_latent(samples, width, height, upscale_method)


def _resized_image(image: Image, width: float, height: float, method: str, crop: Crop = "disabled") -> Image:
    from latentloom.diffusion.resizing import resize_image

    columns, rows = max(1, round(width)), max(1, round(height))
    check_size(columns, rows, len(image))
    return resize_image(image, columns, rows, method, crop == "center")


def _resized_latent(latent: Latent, width: int, height: int, method: str, crop: Crop = "disabled") -> Latent:
    from latentloom.diffusion.resizing import resize

    check_size(8 * width, 8 * height, len(latent.samples))
    return replace(latent, samples=resize(latent.samples, width, height, method, crop == "center"))
