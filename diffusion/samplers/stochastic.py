"""Higher-order solvers of the reverse SDE."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from latentloom.diffusion.samplers.steps import (
    Denoiser,
    Noise,
    Sigmas,
    Steps,
    lagrange_integrals,
    overshoot,
    phi,
    quadrature,
    renoised,
    toward,
    weighted,
)

if TYPE_CHECKING:
    from torch import Tensor


def seeds(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, stages: int) -> Steps:
    """Gonzalez et al. 2023. The stages of one step share their noise."""
    for sigma, target in pairwise(sigmas):
        first = latest = denoise(x, sigma)
        start, x, gathered, previous = x, first, first * 0, sigma
        for stage in range(1, stages + 1 if target else 0):
            level = sigma * (target / sigma) ** (stage / stages)
            z = 2 * math.log(sigma / level)
            gathered = renoised(
                gathered * (level / previous) ** 2, noise, previous, level, overshoot(previous, level, 1)
            )
            x = toward(latest if stages == 2 else first, start, sigma, level, eta=1) + gathered
            if stages == 3 and stage > 1:
                x = x + (latest - first) * (stage / (stage - 1) * z * phi(2, -z))
            if stage < stages:
                latest, previous = denoise(x, level), level
        yield x


def er_sde(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """Cui et al. 2023, of order 3, with the paper's noise scale and its sums over 200 points."""

    def scale(sigma: Any) -> Any:
        return sigma * (np.exp(sigma**0.3) + 10)

    cleans: list[Tensor] = []
    rates: list[Tensor] = []
    for index, (sigma, target) in enumerate(pairwise(sigmas)):
        cleans = [denoise(x, sigma), *cleans[:1]]
        kept, step = float(scale(target) / scale(sigma)), target - sigma
        x = cleans[0].lerp(x, kept)
        if target and index:
            points = np.linspace(target, sigma, 200, endpoint=False)
            weights = scale(target) / scale(points) * -step / len(points)
            rates = [(cleans[0] - cleans[1]) / (sigma - sigmas[index - 1]), *rates[:1]]
            x = x + rates[0] * float(step + weights.sum())
            if index > 1:
                bend = (rates[0] - rates[1]) / ((sigma - sigmas[index - 2]) / 2)
                x = x + bend * float(step**2 / 2 + weights @ (points - sigma))
        x = renoised(x, noise, sigma, target, sigma * kept)
        yield x


def sa_solver(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise, evaluates_twice: bool = False) -> Steps:
    """Xue et al. 2023: a stochastic Adams predictor and corrector, with noise over the middle 60% of the timesteps."""
    noisiest, quietest = denoise.levels.at_fraction(0.2), denoise.levels.at_fraction(0.8)
    cleans: list[Tensor] = []
    times: list[float] = []

    def advance(x: Tensor, sigma: float, target: float, order: int) -> Tensor:
        rate = 1 + (quietest <= target <= noisiest)
        points, weights = quadrature(-math.log(sigma), -math.log(target))
        integrals = lagrange_integrals(times[:order], points, weights * rate * (target * np.exp(points)) ** rate)
        return x * (target / sigma) ** rate + weighted(integrals, cleans[:order])

    predicted, added = x, x * 0
    for index, (sigma, target) in enumerate(pairwise(sigmas)):
        cleans, times = [denoise(predicted, sigma), *cleans[:3]], [-math.log(sigma), *times[:3]]
        left = len(sigmas) - 1 - index if sigmas[-1] == 0 else 4  # the order falls toward a clean end
        if index and (target or evaluates_twice):
            x = advance(x, sigmas[index - 1], sigma, min(4, left)) + added
            if evaluates_twice:
                cleans[0] = denoise(x, sigma)
        if target:
            added = renoised(x * 0, noise, sigma, target, overshoot(sigma, target, quietest <= target <= noisiest))
        predicted = advance(x, sigma, target, min(3, left - 1)) + added if target else cleans[0]
        yield predicted
