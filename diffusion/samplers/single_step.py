"""Samplers that keep no history."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING

from latentloom.diffusion.samplers.steps import (
    Denoiser,
    Noise,
    Sigmas,
    Steps,
    ancestral,
    overshoot,
    renoised,
    slope,
    toward,
    weighted,
)

if TYPE_CHECKING:
    from torch import Tensor


def euler(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, eta: float = 0, cfg_pp: bool = False) -> Steps:
    """Also DDIM with this eta (Song et al. 2020), which at eta 1 is DDPM and Euler ancestral.

    CFG++ (Chung et al. 2024) keeps the noise that the negative prompt sees, not the guided one.
    """
    for sigma, target in pairwise(sigmas):
        clean, (below, up) = denoise(x, sigma), ancestral(denoise, noise, sigma, target, eta)
        x = up(clean + below * slope(denoise.unguided if cfg_pp else clean, x, sigma))
        yield x


def lcm(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """Luo et al. 2023: go all the way, then add the target's noise afresh."""
    for sigma, target in pairwise(sigmas):
        x = renoised(denoise(x, sigma), noise, sigma, target, below=0)
        yield x


def heun(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """Karras et al. 2022, algorithm 1."""
    for sigma, target in pairwise(sigmas):
        x = x + (target - sigma) * heun_slope(denoise, x, slope(denoise(x, sigma), x, sigma), sigma, target)
        yield x


def heun_slope(denoise: Denoiser, x: Tensor, first: Tensor, sigma: float, target: float) -> Tensor:
    if not target:
        return first
    trial = x + (target - sigma) * first
    return (first + slope(denoise(trial, target), trial, target)) / 2


def heunpp2(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """Heun++: mix in the slopes at the next two sigmas, each counting for less as the noise falls."""
    for index, (sigma, target) in enumerate(pairwise(sigmas)):
        ahead, trial, slopes = sigmas[index + 1 : -1][:2], x, [slope(denoise(x, sigma), x, sigma)]
        for start, end in pairwise([sigma, *ahead]):
            trial = trial + (end - start) * slopes[-1]
            slopes.append(slope(denoise(trial, end), trial, end))
        shares = [level / (len(slopes) * sigmas[0]) for level in ahead]
        x = x + (target - sigma) * weighted([1 - sum(shares), *shares], slopes)
        yield x


def dpm_2(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, eta: float = 0) -> Steps:
    """The midpoint method, with the midpoint in log sigma (Lu et al. 2022, algorithm 1)."""
    for sigma, target in pairwise(sigmas):
        clean, (below, up) = denoise(x, sigma), ancestral(denoise, noise, sigma, target, eta)
        if middle := math.sqrt(sigma * below):
            halfway = toward(clean, x, sigma, middle)
            x = x + (below - sigma) * slope(denoise(halfway, middle), halfway, middle)
        x = up(x if middle else clean)
        yield x


def dpmpp_2s_ancestral(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, cfg_pp: bool = False) -> Steps:
    """DPM-Solver++ (Lu et al. 2022), algorithm 1."""
    for sigma, target in pairwise(sigmas):
        first = clean = denoise(x, sigma)
        below, up = ancestral(denoise, noise, sigma, target, 1)
        if middle := _flow_middle(sigma, below) if denoise.levels.is_flow else math.sqrt(sigma * below):
            clean = denoise(toward(first, x + (first - denoise.unguided) if cfg_pp else x, sigma, middle), middle)
        start = x + (first - denoise.unguided) if cfg_pp else x  # by now, the midpoint's unguided result
        x = up(toward(clean, start, sigma, below))
        yield x


def _flow_middle(sigma: float, below: float) -> float:
    """Halfway in the log of noise over signal. From pure noise that would be no way at all, so it goes a little."""
    noise, signal = math.sqrt(sigma * below), math.sqrt((1 - sigma) * (1 - below))
    return noise and (noise / (noise + signal) if signal else 0.9999)


def dpmpp_sde(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """The same with noise at the midpoint too, from one Brownian path."""

    def step(clean: Tensor, x: Tensor, sigma: float, target: float) -> Tensor:
        below = overshoot(sigma, target, 1)
        return renoised(toward(clean, x, sigma, below), noise, sigma, target, below)

    for sigma, target in pairwise(sigmas):
        clean = denoise(x, sigma)
        if target:
            # In float32, because a Brownian path changes with the last bits of where it is read.
            high, low = x.new_tensor([sigma, target], device="cpu").log()
            middle = float((high + (low - high) / 2).exp())
            clean = denoise(step(clean, x, sigma, middle), middle)
        x = step(clean, x, sigma, target)
        yield x
