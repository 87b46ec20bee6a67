"""Between pixels (batch × height × width × RGB, in 0..1) and latents, one picture at a time to bound the memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import Array, Latent, ModelError, Vae
from torch import Tensor

OnPicture = Callable[[int, int], None]


@torch.inference_mode()
def encode(residency: Residency, vae: Vae, pixels: Array, on_picture: OnPicture) -> Latent:
    """The mode of the posterior. Sides that the VAE's factor does not divide are cropped evenly."""
    module = _module(residency, vae)
    factor = 2 ** (len(module.config.block_out_channels) - 1)
    _, height, width, _ = pixels.shape
    if min(height, width) < factor:
        raise ValueError(f"a picture of {width}×{height} is too small to encode; the least is {factor}×{factor}")
    rows, columns = (
        slice(side % factor // 2, side % factor // 2 + side // factor * factor) for side in (height, width)
    )
    cropped = pixels[:, rows, columns, :3].transpose(0, 3, 1, 2)
    return Latent(_each(residency, cropped * 2 - 1, lambda x: module.encode(x).latent_dist.mode(), on_picture))


@torch.inference_mode()
def decode(residency: Residency, vae: Vae, latent: Latent, on_picture: OnPicture) -> Array:
    module = _module(residency, vae)
    if (channels := latent.samples.shape[1]) != module.config.latent_channels:
        raise ModelError(f"the latent has {channels} channels, but the VAE takes {module.config.latent_channels}")
    decoded = _each(residency, latent.samples, lambda x: module.decode(x).sample, on_picture)
    decoded[np.isinf(decoded)] = np.nan  # or clipping would hide an overflow
    return (decoded / 2 + 0.5).clip(0, 1).transpose(0, 2, 3, 1)


def _module(residency: Residency, vae: Vae) -> Any:
    if vae.network is None:
        raise ModelError("the checkpoint was saved without a VAE")
    return residency.module(vae.network)


def _each(residency: Residency, batch: Array, apply: Callable[[Tensor], Tensor], on_picture: OnPicture) -> Array:
    results = []
    for index in range(len(batch)):
        x = torch.tensor(batch[index : index + 1], dtype=residency.device.dtype("vae"), device=residency.device.target)
        results.append(apply(x.contiguous(memory_format=torch.channels_last)).float().cpu())
        if len(batch) > 1:
            on_picture(index + 1, len(batch))
    return torch.cat(results).numpy()
