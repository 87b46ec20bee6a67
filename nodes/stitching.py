"""Two pictures side by side, as an editing model is shown them."""

from typing import Annotated, Literal

import numpy as np

from latentloom.diffusion.arrays import with_channels
from latentloom.engine.inputs import Int
from latentloom.engine.node import node
from latentloom.nodes.types import Image, check_size

PAINTS = {"white": (1, 1, 1), "black": (0, 0, 0), "red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1)}


@node("ImageStitch", category="framing")
def image_stitch(
    image1: Image,
    direction: Literal["right", "down", "left", "up"] = "right",
    match_image_size: bool = True,
    spacing_width: Annotated[int, Int(0, 1024, 2)] = 0,
    spacing_color: Literal["white", "black", "red", "green", "blue"] = "white",
    image2: Image | None = None,
) -> Image:
    """Put the second picture beside the first, scaled to fit it or else centred. A short batch repeats its last."""
    if image2 is None:
        return image1
    axis, gap = 2 if direction in ("left", "right") else 1, spacing_width + spacing_width % 2
    if match_image_size:
        image2 = _fitted(image2, image1, axis)
    pair = [image.swapaxes(1, axis) for image in (image1, image2)]  # as if one went below the other
    count, _, breadth, channels = map(max, pair[0].shape, pair[1].shape)
    check_size(breadth, pair[0].shape[1] + gap + pair[1].shape[1], count)

    def filled_out(part: Image) -> Image:
        spare = breadth - part.shape[2]
        margins = (0, 0), (0, 0), (spare // 2, spare - spare // 2), (0, 0)
        centred = np.pad(part, margins, constant_values=spacing_color == "white")
        return with_channels(centred, channels)[np.arange(count).clip(max=len(part) - 1)]

    spacing = np.full((count, gap, breadth, channels), (*PAINTS[spacing_color], 1)[:channels], np.float32)
    parts = [filled_out(pair[0]), spacing, filled_out(pair[1])]
    return np.concatenate(parts[::-1] if direction in ("left", "up") else parts, 1).swapaxes(1, axis)


def _fitted(image: Image, neighbour: Image, axis: int) -> Image:
    from latentloom.diffusion.resizing import resize_image

    (_, height, width, _), aspect = neighbour.shape, image.shape[2] / image.shape[1]
    width, height = (max(1, int(height * aspect)), height) if axis == 2 else (width, max(1, int(width / aspect)))
    check_size(width, height, len(image))
    return resize_image(image, width, height, "lanczos")
