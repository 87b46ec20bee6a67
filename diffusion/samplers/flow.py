"""Running a sampler on a flow model, whose latent is (1 − σ) × clean + σ × noise.

Divided by 1 − σ, that is the clean latent plus noise of σ / (1 − σ), which is what the samplers are written for. Those
that only follow the slope need no such change, since the slope is the same either way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from latentloom.diffusion.samplers.steps import Denoiser, Noise, Sigmas, Steps

if TYPE_CHECKING:
    from torch import Tensor

# Pure noise would be an infinite sigma, so such a run starts a little lower. Solvers that take its logarithm start
# where ComfyUI's do.
ALMOST_PURE_NOISE = 1 - 1e-9
SHARE_SKIPPED = 1e-4


def _ratio(sigma: float) -> float:
    return sigma / (1 - sigma)


def _share(ratio: float) -> float:
    """In float32 as a schedule's are, because a Brownian path changes with the last bits of where it is read."""
    return float(np.float32(ratio / (1 + ratio)))


class Rescaled:
    """A flow model's denoiser and its levels, as those of a model whose signal stays at 1."""

    is_flow = False

    def __init__(self, denoise: Denoiser) -> None:
        self._denoise, self.levels = denoise, self

    @property
    def unguided(self) -> Tensor:
        return self._denoise.unguided

    def at_fraction(self, done: float) -> float:
        return _ratio(float(np.float32(self._denoise.levels.at_fraction(done))))

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        return self._denoise(x / (1 + sigma), _share(sigma))


def rescaled(
    run: Callable[..., Steps], takes_logarithms: bool, denoise: Denoiser, x: Tensor, sigmas: Sigmas, noise: Noise
) -> Steps:
    if sigmas[0] >= 1:
        top = float(np.float32(denoise.levels.at_fraction(SHARE_SKIPPED))) if takes_logarithms else ALMOST_PURE_NOISE
        sigmas = [top if sigmas[1] < top < 1 else ALMOST_PURE_NOISE, *sigmas[1:]]
    ratios = [_ratio(sigma) for sigma in sigmas]
    steps = run(Rescaled(denoise), x * (1 + ratios[0]), ratios, lambda *span: noise(*map(_share, span)))
    for stepped, sigma in zip(steps, sigmas[1:], strict=True):
        yield stepped * (1 - sigma)
