"""Samplers that extrapolate the clean latent in log sigma."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from latentloom.diffusion.samplers.steps import (
    Denoiser,
    Noise,
    Sigmas,
    Steps,
    overshoot,
    phi,
    renoised,
    slope,
    toward,
    weighted,
)

if TYPE_CHECKING:
    from torch import Tensor

UNI_PC_LOWEST_SIGMA = 0.001


def dpmpp_2m(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, eta: float = 0, cfg_pp: bool = False) -> Steps:
    """DPM-Solver++ (Lu et al. 2022), algorithm 2: use the clean latent expected in the middle of the step."""
    last: tuple[Tensor, float] | None = None
    for sigma, target in pairwise(sigmas):
        estimate = clean = denoise(x, sigma)
        kept = denoise.unguided if cfg_pp else clean
        if last and target:
            estimate = clean + (clean - last[0]) * (math.log(sigma / target) / math.log(last[1] / sigma) / 2)
        x = toward(estimate, x + (clean - kept), sigma, target, eta)
        x, last = renoised(x, noise, sigma, target, overshoot(sigma, target, eta)), (kept, sigma)
        yield x


def dpmpp_taylor_sde(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, order: int) -> Steps:
    """The SDE's step with the Taylor series of the clean latent, from divided differences."""
    cleans: list[Tensor] = []
    times: list[float] = []
    for sigma, target in pairwise(sigmas):
        cleans, times = [denoise(x, sigma), *cleans][:order], [-math.log(sigma), *times][:order]
        x = toward(cleans[0], x, sigma, target, eta=1)
        if target and len(cleans) > 1:
            h = math.log(sigma / target)
            first, *earlier = ((cleans[i] - cleans[i + 1]) / (times[i] - times[i + 1]) for i in range(len(cleans) - 1))
            if earlier:
                second = (first - earlier[0]) / (times[0] - times[2])
                first = first + second * (times[0] - times[1])
                x = x + second * (2 * h**3 * phi(3, -2 * h))
            x = x + first * (2 * h**2 * phi(2, -2 * h))
        x = renoised(x, noise, sigma, target, overshoot(sigma, target, 1))
        yield x


def exponential_heun(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, eta: float = 0) -> Steps:
    """Take the exact step for a constant clean latent, and correct it by how much that has changed at the end."""
    for sigma, target in pairwise(sigmas):
        clean = denoise(x, sigma)
        x = renoised(toward(clean, x, sigma, target, eta), noise, sigma, target, overshoot(sigma, target, eta))
        if target:
            z = (1 + eta) * math.log(sigma / target)
            x = x + (denoise(x, target) - clean) * (z * phi(2, -z))
            if eta:
                noise(target, target)  # ComfyUI's seeds count on a draw that it does not use
        yield x


def res_multistep(
    denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, eta: float = 0, cfg_pp: bool = False
) -> Steps:
    """The refined exponential solver of Zhang et al. 2023."""
    last: tuple[Tensor, float] | None = None
    for sigma, target in pairwise(sigmas):
        clean, below = denoise(x, sigma), overshoot(sigma, target, eta)
        kept = denoise.unguided if cfg_pp else clean
        h = math.log(sigma / below) if below else math.inf
        if last and below:
            x = toward(kept, x + (clean - kept), sigma, below) + (kept - last[0]) * (h**2 * phi(2, -h) / last[1])
        else:
            x = clean + below * slope(kept, x, sigma)
        x, last = renoised(x, noise, sigma, target, below), (kept, h)
        yield x


def uni_pc(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, bh2: bool = False) -> Steps:
    """Zhao et al. 2023: each denoiser call both corrects the last step and predicts the next."""
    is_to_zero = sigmas[-1] == 0
    sigmas, steps = [*sigmas[:-1], sigmas[-1] or min(UNI_PC_LOWEST_SIGMA, sigmas[-2] / 2)], len(sigmas) - 1
    cleans, visited = [denoise(x, sigmas[0])], [sigmas[0]]
    for step, (sigma, target) in enumerate(pairwise(sigmas), start=1):
        highest = max(1, min(3, steps - 1))
        order = step if step < highest else min(highest, steps + 1 - step)
        h = math.log(sigma / target)
        scale = -math.expm1(-h) if bh2 else h
        places = [*(math.log(sigma / earlier) / h for earlier in visited[1:order]), 1.0]
        powers = np.vander(places, increasing=True).T
        moments = [h * math.factorial(k) * phi(k + 1, -h) / scale for k in range(1, order + 1)]
        changes = [(clean - cleans[0]) / place for clean, place in zip(cleans[1:order], places, strict=False)]
        x = base = toward(cleans[0], x, sigma, target)
        if changes:
            x = base + scale * weighted(
                np.linalg.solve(powers[:-1, :-1], moments[:-1]) if order > 2 else [0.5], changes
            )
        if step < steps:
            clean = denoise(x, target)
            weights = np.linalg.solve(powers, moments) if order > 1 else [0.5]
            x = base + scale * weighted(weights, [*changes, clean - cleans[0]])
            cleans, visited = [clean, *cleans[:2]], [target, *visited[:2]]
        elif is_to_zero and denoise.levels.is_flow:  # it stops just short, where the signal is not yet whole
            x = x / (1 - target)
        yield x
