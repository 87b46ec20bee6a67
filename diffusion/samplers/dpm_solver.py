"""DPM-Solver (Lu et al. 2022) in its two forms that choose their own steps. Both end at the last sigma above zero."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from latentloom.diffusion.samplers.steps import Denoiser, Noise, Sigmas, Steps, phi, slope

if TYPE_CHECKING:
    from torch import Tensor

# With very few steps that sigma is high, and the result would be visibly noise. Then one more call removes it.
MOST_NOISE_LEFT = 0.5


def dpm_fast(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """As many denoiser calls as there are steps, in stretches of order 3 while they last."""
    calls, lowest = len(sigmas) - 1, sigmas[-1] or sigmas[-2]
    orders = [3] * (calls // 3) + [calls % 3] if calls % 3 else [3] * (calls // 3 - 1) + [2, 1]
    levels = np.geomspace(sigmas[0], lowest, len(orders) + 1).tolist() if lowest < sigmas[0] else []
    for order, (sigma, target) in zip(orders, pairwise(levels), strict=False):
        x = _estimates(denoise, x, sigma, target, order)[-1]
        yield x
    yield from _finish(denoise, x, sigmas)


def dpm_adaptive(denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise) -> Steps:
    """Steps as long as keeps orders 2 and 3 in agreement, however many that takes."""
    sigma, lowest, h, last_low = sigmas[0], sigmas[-1] or sigmas[-2], 0.05, x
    while sigma > lowest * (1 + 1e-5):
        target = max(lowest, sigma * math.exp(-h))
        _, low, high = _estimates(denoise, x, sigma, target, 3)
        tolerance = (0.05 * low.abs().maximum(last_low.abs())).clamp(min=0.0078)
        error = float(((low - high) / tolerance).square().mean().sqrt())
        if not math.isfinite(error) or h < 1e-6:
            raise ValueError("dpm_adaptive cannot find a step small enough; the denoiser gives NaN or is erratic")
        growth = 1 + math.atan((error + 1e-8) ** (-1 / 3) - 1)
        if growth >= 0.81:
            x, last_low, sigma = high, low, target
        h *= growth
        yield x
    yield from _finish(denoise, x, sigmas)


def _estimates(denoise: Denoiser, x: Tensor, sigma: float, target: float, order: int) -> list[Tensor]:
    """The step at each order up to `order`: the paper's algorithms 1, 2 and 4."""
    h, first = math.log(sigma / target), slope(denoise(x, sigma), x, sigma)

    def change(trial: Tensor, level: float) -> Tensor:
        return slope(denoise(trial, level), trial, level) - first

    results = [x + (target - sigma) * first]
    if order > 1:
        near = sigma * math.exp(-h / order)
        early = change(x + (near - sigma) * first, near)
        results.append(results[0] + (target - sigma) * order / 2 * early)
    if order > 2:
        far = sigma * math.exp(-2 * h / 3)
        late = change(x + (far - sigma) * first - far * (4 * h / 3) * phi(2, 2 * h / 3) * early, far)
        results.append(results[0] - target * 1.5 * h * phi(2, h) * late)
    return results


def _finish(denoise: Denoiser, x: Tensor, sigmas: Sigmas) -> Steps:
    if sigmas[-1] == 0 and (sigmas[-2] > MOST_NOISE_LEFT or len(sigmas) == 2):
        yield denoise(x, sigmas[-2])
