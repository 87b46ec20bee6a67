"""A seed's noise, drawn as ComfyUI draws it."""

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from latentloom.diffusion import values
from latentloom.diffusion.samplers.steps import Noise
from latentloom.diffusion.values import Latent


def first_noise(shape: Sequence[int], seed: int, batch_index: Sequence[int] | None = None) -> Tensor:
    """On the CPU, so that it is the same on every device."""
    generator = torch.Generator().manual_seed(seed)
    if batch_index is None:
        return torch.randn(tuple(shape), generator=generator)
    wanted, drawn = set(batch_index), {}
    for index in range(max(wanted) + 1):
        noise = torch.randn(tuple(shape[1:]), generator=generator)
        if index in wanted:
            drawn[index] = noise
    return torch.stack([drawn[index] for index in batch_index])


def latent_noise(latent: Latent, noise: values.Noise) -> Tensor:
    if not noise.is_added:
        return torch.zeros(latent.samples.shape)
    if not latent.part_of:
        return first_noise(latent.samples.shape, noise.seed, latent.batch_index)
    place, count = latent.part_of
    return first_noise((count, *latent.samples.shape[1:]), noise.seed)[place].expand(latent.samples.shape)


def noise_source(
    kind: str, x: Tensor, sigmas: Sequence[float], seed: int, part_of: tuple[int, int] | None = None
) -> Noise:
    if part_of:
        place, count = part_of
        whole = noise_source(kind, x[:1].expand(count, -1, -1, -1), sigmas, seed)
        return lambda sigma, target: whole(sigma, target)[place : place + 1]
    if kind == "white" or sigmas[1] == 0:
        generator = torch.Generator(x.device).manual_seed(seed)
        return lambda sigma, target: torch.randn(x.shape, generator=generator, device=x.device)
    from torchsde import BrownianTree

    device = "cpu" if kind == "brownian" else x.device
    path = BrownianTree(sigmas[-1] or sigmas[-2], torch.zeros(x.shape, device=device), sigmas[0], entropy=seed)

    def along_path(sigma: float, target: float) -> Tensor:
        # The tree rounds its ends to six decimals, and then warns that they are not the sigmas.
        with warnings.catch_warnings(action="ignore"):
            return -path(target, sigma).to(x.device, non_blocking=x.is_cuda) / math.sqrt(sigma - target)

    return along_path
