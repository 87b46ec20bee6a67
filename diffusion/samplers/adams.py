"""Linear multistep samplers: each step goes along a weighted sum of the latest slopes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from latentloom.diffusion.samplers.single_step import heun_slope
from latentloom.diffusion.samplers.steps import (
    Denoiser,
    Noise,
    Sigmas,
    Steps,
    lagrange_integrals,
    quadrature,
    slope,
    weighted,
)

if TYPE_CHECKING:
    from torch import Tensor

# From the sigmas visited, newest first, and the target, to the weight of the slope at each.
Rule = Callable[[Sigmas, float], Sequence[float]]

ADAMS_BASHFORTH = ([1], [3, -1], [23, -16, 5], [55, -59, 37, -9])


def multistep(
    denoise: Denoiser,
    x: Tensor,
    sigmas: Sigmas,
    noise: Noise,
    rule: Rule,
    order: int,
    cfg_pp: bool = False,
    starts_with_heun: bool = False,
) -> Steps:
    visited: list[float] = []
    slopes: list[Tensor] = []
    for sigma, target in pairwise(sigmas):
        clean = denoise(x, sigma)
        kept = denoise.unguided if cfg_pp else clean
        visited, slopes = [sigma, *visited][:order], [slope(kept, x, sigma), *slopes][:order]
        if len(slopes) > 1 and target:
            direction = weighted(rule(visited, target), slopes)
        else:
            direction = heun_slope(denoise, x, slopes[0], sigma, target) if starts_with_heun else slopes[0]
        x = x + (clean - kept) + (target - sigma) * direction if target else clean
        yield x


def ab3(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """`lms` of order 3 to the very end, after one step by the midpoint rule."""
    visited: list[float] = []
    slopes: list[Tensor] = []
    for sigma, target in pairwise(sigmas):
        visited, slopes = [sigma, *visited[:2]], [slope(denoise(x, sigma), x, sigma), *slopes[:2]]
        if len(slopes) > 1:
            direction = weighted(lms(visited, target), slopes)
        else:
            halfway = x + ((middle := (sigma + target) / 2) - sigma) * slopes[0]
            direction = slope(denoise(halfway, middle), halfway, middle)
        yield (x := x + (target - sigma) * direction)


def lms(visited: Sigmas, target: float) -> list[float]:
    """Integrate the polynomial in sigma through the slopes."""
    points, weights = quadrature(visited[0], target)
    return lagrange_integrals(visited, points, weights / (target - visited[0]))


def ipndm(visited: Sigmas, target: float) -> list[float]:
    """Liu et al. 2022: the weights for equal steps, whatever the steps are."""
    numerators = ADAMS_BASHFORTH[len(visited) - 1]
    return [numerator / sum(numerators) for numerator in numerators]


def ipndm_v(visited: Sigmas, target: float) -> list[float]:
    """Zhou et al. 2024, for unequal steps. Above order 2 these are its published weights, not the textbook's (lms)."""
    h = -np.diff([target, *visited])
    back, reach = np.cumsum(h[1:]), np.cumsum(h)
    unit = np.eye(len(visited))
    weights = unit[0] + h[0] / h[1] / 2 * (unit[0] - unit[1])
    if len(visited) > 2:
        second = unit[0] - unit[1] - h[1] / h[2] * (unit[1] - unit[2])
        weights += (1 - h[0] ** 2 / (3 * back[0] * back[1])) / 2 * second
    if len(visited) > 3:
        ratio = back[0] * back[1] / (h[2] * (h[2] + h[3]))
        third = second - ratio * (unit[1] - (1 + h[2] / h[3]) * unit[2] + h[1] / h[2] * unit[3])
        share = h[0] / reach[1]
        weights += (
            ((1 - share / 3) / 2 + (1 - share / 2) * h[0] / reach[2] / 6) * reach[:3].prod() / back.prod() * third
        )
    return list(weights)


def deis(visited: Sigmas, target: float) -> list[float]:
    """Zhang and Chen 2022: a polynomial in the time of the variance-preserving process that spans σ = 0.002 to 80."""
    earliest, total = 1e-3, math.log1p(80**2)
    rise = 2 * (math.log1p(np.float32(1 + 0.002**2) - 1.0) / earliest - total) / (earliest - 1)
    rate = total - rise / 2
    end, *nodes = ((math.sqrt(rate**2 + 2 * rise * math.log1p(sigma**2)) - rate) / rise for sigma in (target, *visited))
    times = np.linspace(nodes[0], end, 10_000)
    signal = np.exp(-rise * times**2 / 2 - rate * times)
    sigma_per_time = (rate + rise * times) / (2 * np.sqrt(signal * (1 - signal)))
    return lagrange_integrals(nodes, times, sigma_per_time * (end - nodes[0]) / len(times) / (target - visited[0]))


def gradient_estimation(visited: Sigmas, target: float) -> list[float]:
    """Permenter and Yuan 2023, with γ = 2."""
    return [2, -1]
