"""Masks."""

from typing import Annotated

import numpy as np
from latentloom.engine.inputs import Float
from latentloom.engine.node import node
from latentloom.nodes.types import Image, Mask, Side


@node("SolidMask", category="mask")
def solid_mask(value: Annotated[float, Float(0, 1, step=0.01)] = 1.0, width: Side = 512, height: Side = 512) -> Mask:
    """A mask of one value."""
    return np.full((1, height, width), value, np.float32)


@node("MaskToImage", category="mask")
def mask_to_image(mask: Mask) -> Image:
    """A mask as a grey picture."""
    return np.broadcast_to(mask[..., None], (*mask.shape, 3))
