"""Between pixels (batch × height × width × RGB, in 0..1) and latents."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from latentloom.diffusion.arrays import multiple_of
from latentloom.diffusion.latent_space import factor_of
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.tiling import OnProgress, tiled
from latentloom.diffusion.values import Array, Latent, ModelError, Vae

# The decoder's peak use of memory for each pixel, in numbers, and how much of the device it may take untiled.
NUMBERS_PER_PIXEL = 1200
SHARE_OF_MEMORY = 0.6
LARGEST_AUTOMATIC_TILE = 1024


@torch.inference_mode()
def encode(
    residency: Residency, vae: Vae, pixels: Array, on_progress: OnProgress, tiles: tuple[int, int] | None = None
) -> Latent:
    """The mode of the posterior. Sides are cropped evenly to a multiple of 8, or for FLUX.2 of 16."""
    module, (_, height, width, _) = residency.module(vae.required()), pixels.shape
    if min(height, width) < (factor := factor_of(_channels(module))):
        raise ValueError(f"a picture of {width}×{height} is too small to encode; the least is {factor}×{factor}")
    cropped = pixels[:, *multiple_of(factor, height, width), :3].transpose(0, 3, 1, 2)
    tile, overlap = (length // factor * factor for length in tiles or _tiles(residency, height, width))
    apply = _on_device(residency, lambda x: _encoded(module, x))
    return Latent(tiled(apply, cropped * 2 - 1, tile, overlap, on_progress, factor))


@torch.inference_mode()
def decode(
    residency: Residency, vae: Vae, latent: Latent, on_progress: OnProgress, tiles: tuple[int, int] | None = None
) -> Array:
    """`tiles` is their side and overlap in pixels. Without it, only a picture too large for the memory is tiled."""
    module, (_, channels, height, width) = residency.module(vae.required()), latent.samples.shape
    if channels != _channels(module):
        raise ModelError(f"the latent has {channels} channels, but the VAE takes {_channels(module)}")
    factor = factor_of(channels)
    tile, overlap = tiles or _tiles(residency, height * factor, width * factor)
    apply = _on_device(residency, lambda x: _shades(_decoded(module, x)), factor)
    decoded = tiled(apply, latent.samples, tile // factor, overlap // factor, on_progress)
    return decoded.clip(0, 1, out=decoded).transpose(0, 2, 3, 1)


def _channels(module: Any) -> int:
    return module.bn.num_features if hasattr(module, "bn") else module.config.latent_channels


def _encoded(module: Any, pixels: Tensor) -> Tensor:
    latent = module.encode(pixels).latent_dist.mode()
    if not hasattr(module, "bn"):
        return latent
    mean, deviation = _statistics(module)
    return (functional.pixel_unshuffle(latent, 2) - mean) / deviation


def _decoded(module: Any, latent: Tensor) -> Tensor:
    if hasattr(module, "bn"):
        mean, deviation = _statistics(module)
        latent = functional.pixel_shuffle(latent * deviation + mean, 2)
    return module.decode(latent).sample


def _statistics(module: Any) -> tuple[Tensor, Tensor]:
    """Of each channel of FLUX.2's latents, once each 2×2 is folded into them."""
    return module.bn.running_mean[:, None, None], (module.bn.running_var + module.bn.eps).sqrt()[:, None, None]


def _shades(decoded: Tensor) -> Tensor:
    """Infinities become NaN, or clipping would hide an overflow."""
    return (decoded.float() / 2 + 0.5).nan_to_num_(math.nan, math.nan, math.nan)


def _tiles(residency: Residency, height: int, width: int) -> tuple[int, int]:
    """By the device's whole memory, not by what is free now, so that the same job always gives the same pixels."""
    pixels = residency.device.memory * SHARE_OF_MEMORY / _bytes_per_pixel(residency)
    if height * width <= pixels:
        return max(height, width), 0
    side = max(64, min(LARGEST_AUTOMATIC_TILE, math.isqrt(int(pixels)) // 64 * 64))
    return side, side // 8


def _on_device(residency: Residency, apply: Callable[[Tensor], Tensor], factor: int = 1) -> Callable[[Array], Array]:
    """`factor` is how many pixels a place of the input stands for, along a side."""

    def run(piece: Array) -> Array:
        residency.make_room(piece[:, 0].size * factor**2 * _bytes_per_pixel(residency))
        return apply(residency.device.place(piece, "vae")).float().cpu().numpy()

    return run


def _bytes_per_pixel(residency: Residency) -> int:
    return NUMBERS_PER_PIXEL * residency.device.dtype("vae").itemsize
