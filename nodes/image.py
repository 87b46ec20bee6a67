"""Pictures: loading, saving and simple changes."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import numpy as np
from latentloom.engine import outputs, pictures
from latentloom.engine.context import Context
from latentloom.engine.events import Saved
from latentloom.engine.inputs import File, Int
from latentloom.engine.node import node
from latentloom.nodes.types import BatchSize, FilePrefix, Image, Mask, Side, check_pixels


@node("LoadImage", category="image", check=lambda values: pictures.check(values["image"]))
def load_image(image: Annotated[Path, File("input")]) -> tuple[Image, Mask]:
    """A picture as a viewer shows it, and its transparent parts as a mask. An animation gives a batch."""
    rgba = pictures.read(image)
    return rgba[..., :3], 1 - rgba[..., 3]


@node("SaveImage", category="image")
def save_image(*, images: Image, filename_prefix: FilePrefix = "Latentloom", context: Context) -> Saved:
    """Write PNG files, each carrying the workflow, to the output folder."""
    return _save(images, "output", filename_prefix, context, compress_level=4)


@node("PreviewImage", category="image")
def preview_image(images: Image, context: Context) -> Saved:
    """Write PNG files to the temporary folder, for a look."""
    return _save(images, "temp", "preview", context, compress_level=1)


def _save(images: Image, folder: str, prefix: str, context: Context, compress_level: int) -> Saved:
    files, now, (_, height, width, _) = [], datetime.now(), images.shape
    for number, image in enumerate(images):
        data = pictures.encode_png(pictures.from_array(image), context.metadata(), compress_level)
        name = outputs.expand(prefix, now, width=width, height=height, batch_num=number)
        files.append(outputs.save(context.folders, folder, name, ".png", data))
    return Saved("images", tuple(files))


@node("EmptyImage", category="image", check=check_pixels)
def empty_image(
    width: Side = 512, height: Side = 512, batch_size: BatchSize = 1, color: Annotated[int, Int(0, 0xFFFFFF)] = 0
) -> Image:
    """Pictures of one colour, given as the number 0xRRGGBB."""
    return np.broadcast_to(np.array([*color.to_bytes(3)], np.float32) / 255, (batch_size, height, width, 3))


@node("ImageInvert", category="image")
def image_invert(image: Image) -> Image:
    """The negative."""
    return 1 - image
