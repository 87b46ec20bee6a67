"""The Gaussian blur, and its opposite."""

import numpy as np
import torch
from torch.nn import functional

from latentloom.diffusion.resizing import borrowed
from latentloom.diffusion.values import Array


def blurred(images: Array, radius: int, sigma: float) -> Array:
    """Down and then across, with the edges mirrored. `sigma` is in units of the radius."""
    channels, margins = images.shape[-1], (radius, radius)
    taps = torch.softmax(-((torch.linspace(-1, 1, 2 * radius + 1) / sigma) ** 2) / 2, 0).repeat(channels, 1, 1, 1)
    padded = torch.from_numpy(np.pad(images, ((0, 0), margins, margins, (0, 0)), "reflect")).permute(0, 3, 1, 2)
    result = functional.conv2d(functional.conv2d(padded, taps.mT, groups=channels), taps, groups=channels)
    return result.permute(0, 2, 3, 1).numpy()


def sharpened(images: Array, radius: int, sigma: float, amount: float) -> Array:
    """From the blurred picture to the given one, and `amount` times as far again."""
    return torch.from_numpy(blurred(images, radius, sigma)).lerp_(borrowed(images), 1 + amount).clamp_(0, 1).numpy()
