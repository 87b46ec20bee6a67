"""Samplers. Each takes `x` from the first sigma to the last, and yields it after every step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    Denoiser = Callable[[Tensor, float], Tensor]  # the clean latent that is expected, given a noisy one and its sigma
    Noise = Callable[[], Tensor]
    Sampler = Callable[[Denoiser, Tensor, list[float], Noise], Iterator[Tensor]]


def toward(clean: Tensor, x: Tensor, sigma: float, target: float) -> Tensor:
    """The exact step to the target sigma, if the clean latent were to stay as it is."""
    return clean.lerp(x, target / sigma)


def euler(denoise: Denoiser, x: Tensor, sigmas: list[float], noise: Noise) -> Iterator[Tensor]:
    """Karras et al. 2022, algorithm 1 without its correction."""
    for sigma, target in pairwise(sigmas):
        x = toward(denoise(x, sigma), x, sigma, target)
        yield x


def euler_ancestral(denoise: Denoiser, x: Tensor, sigmas: list[float], noise: Noise) -> Iterator[Tensor]:
    """Step below the target, then come back up to it with fresh noise."""
    for sigma, target in pairwise(sigmas):
        below = target**2 / sigma
        x = toward(denoise(x, sigma), x, sigma, below) + noise() * math.sqrt(max(0, target**2 - below**2))
        yield x


def dpmpp_2m(denoise: Denoiser, x: Tensor, sigmas: list[float], noise: Noise) -> Iterator[Tensor]:
    """Lu et al. 2022, algorithm 2: extrapolate the clean latent to the middle of the step, in log sigma."""
    last: tuple[Tensor, float] | None = None
    for sigma, target in pairwise(sigmas):
        estimate = clean = denoise(x, sigma)
        if last and 0 < target < sigma < last[1]:
            estimate = clean + (clean - last[0]) * (math.log(sigma / target) / math.log(last[1] / sigma) / 2)
        x, last = toward(estimate, x, sigma, target), (clean, sigma)
        yield x


SAMPLERS: dict[str, Sampler] = {sampler.__name__: sampler for sampler in (euler, euler_ancestral, dpmpp_2m)}
