"""Pictures: loading, saving, batches and layers."""

import secrets
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from latentloom.diffusion.arrays import cycled, part_of_batch, with_channels
from latentloom.engine import outputs, picture_bytes, pictures
from latentloom.engine.bands import joined
from latentloom.engine.context import Context
from latentloom.engine.events import Saved
from latentloom.engine.inputs import File, Int
from latentloom.engine.node import node
from latentloom.nodes.batches import alone
from latentloom.nodes.mask import mask_to_image
from latentloom.nodes.types import (
    BatchSize,
    BatchStart,
    Color,
    FilePrefix,
    Image,
    Mask,
    Offset,
    Side,
    check_pixels,
    check_size,
)

# Old previews are deleted, and a name that came back would show one job's picture as another's.
PREVIEW_PREFIX = f"preview_{secrets.token_hex(4)}"


@node("LoadImage", category="image", check=lambda values: pictures.check(values["image"]))
def load_image(image: Annotated[Path, File("input")]) -> tuple[Image, Mask]:
    """A picture as a viewer shows it, and its transparent parts as a mask. An animation gives a batch."""
    return split_image_with_alpha.function(pictures.read(image))


@node("SaveImage", category="image", hands_on="images")
def save_image(
    *,
    images: Image,
    filename_prefix: FilePrefix = "Latentloom",
    format: Literal["png", "jpeg", "webp"] | None = None,
    quality: Annotated[int, Int(1, 100)] | None = None,
    context: Context,
) -> Saved:
    """Write pictures that carry the workflow to the output folder: PNG, or JPEG or WebP (quality 90 unless set)."""
    if format in ("jpeg", "webp"):
        lossy = partial(picture_bytes.encode_lossy, format_name=format, quality=quality or 90)
        return _save(images, "output", filename_prefix, {"jpeg": ".jpg", "webp": ".webp"}[format], lossy, context)
    return _save(images, "output", filename_prefix, ".png", picture_bytes.encode_png, context)


@node("PreviewImage", category="image", hands_on="images")
def preview_image(images: Image, context: Context) -> Saved:
    """Write PNG files to the temporary folder, for a look."""
    return _save(images, "temp", PREVIEW_PREFIX, ".png", picture_bytes.encode_png, context)


@node("MaskPreview", category="mask", hands_on="mask")
def mask_preview(mask: Mask, context: Context) -> Saved:
    """The same for a mask."""
    return preview_image.function(mask_to_image.function(mask), context)


def _save(
    images: Image, folder: str, prefix: str, suffix: str, encode: Callable[..., bytes], context: Context
) -> Saved:
    files, now, (_, height, width, _) = [], datetime.now(), images.shape
    for number, image in enumerate(images):
        name = outputs.expand(prefix, now, width=width, height=height, batch_num=number)
        text = context.metadata(alone(context.graph, context.node, number, len(images)))
        files.append(outputs.save(context.folders, folder, name, suffix, encode(pictures.from_array(image), text=text)))
    return Saved("images", tuple(files))


@node("EmptyImage", category="image", check=check_pixels)
def empty_image(width: Side = 512, height: Side = 512, batch_size: BatchSize = 1, color: Color = 0) -> Image:
    """Pictures of one colour, given as the number 0xRRGGBB."""
    return np.broadcast_to(np.array([*color.to_bytes(3)], np.float32) / 255, (batch_size, height, width, 3))


@node("ImageFromBatch", category="image")
def image_from_batch(image: Image, batch_index: BatchStart = 0, length: BatchSize = 1) -> Image:
    """Some of a batch. A negative index counts from its end."""
    return image[part_of_batch(len(image), batch_index, length)]


@node("ImageBatch", category="image")
def image_batch(image1: Image, image2: Image) -> Image:
    """One batch after the other. The second is cut and scaled to the first's size."""
    from latentloom.diffusion.resizing import resize_image

    (_, height, width, _), channels = image1.shape, max(image1.shape[-1], image2.shape[-1])
    check_size(width, height, len(image1) + len(image2))
    both = image1, resize_image(image2, width, height, "bilinear", crop=True)
    return joined([with_channels(batch, channels) for batch in both], 0)


@node("RepeatImageBatch", category="image")
def repeat_image_batch(image: Image, amount: BatchSize = 1) -> Image:
    """The batch several times over."""
    count, height, width, _ = image.shape
    check_size(width, height, count * amount)
    return cycled(image, count * amount)


@node("ImageCompositeMasked", category="image")
def image_composite_masked(
    destination: Image,
    source: Image,
    x: Offset = 0,
    y: Offset = 0,
    resize_source: bool = False,
    mask: Mask | None = None,
) -> Image:
    """Paste one picture on another through a mask. Outside the mask, no pixel changes."""
    from latentloom.diffusion.resizing import composited

    source = with_channels(source, destination.shape[-1])
    planes = (picture.transpose(0, 3, 1, 2) for picture in (destination, source))
    return composited(next(planes), next(planes), x, y, resize_source, mask).transpose(0, 2, 3, 1)


@node("JoinImageWithAlpha", category="image")
def join_image_with_alpha(image: Image, alpha: Mask) -> Image:
    """Make a picture transparent where the mask is."""
    from latentloom.diffusion.resizing import resize_mask

    count, (_, height, width, _) = max(len(image), len(alpha)), image.shape
    check_size(width, height, count)
    opacity = 1 - cycled(resize_mask(alpha, width, height), count)[..., None]
    return joined([cycled(image, count)[..., :3], opacity], -1)


@node("SplitImageWithAlpha", category="image")
def split_image_with_alpha(image: Image) -> tuple[Image, Mask]:
    """A picture's colours, and its transparent parts as a mask."""
    return image[..., :3], 1 - with_channels(image, 4)[..., 3]
