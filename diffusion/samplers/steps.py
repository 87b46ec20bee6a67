"""The parts that samplers share. Sigmas are Python floats, so that no step waits for a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from latentloom.diffusion.values import Array

if TYPE_CHECKING:
    from torch import Tensor


class Levels(Protocol):
    is_flow: bool

    def at_fraction(self, done: float) -> float: ...


class Denoiser(Protocol):
    @property
    def levels(self) -> Levels: ...

    @property
    def unguided(self) -> Tensor:
        """The latest call's result for the negative prompt alone."""

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        """The clean latent that is expected, given a noisy one."""


Noise: TypeAlias = "Callable[[float, float], Tensor]"  # unit noise for the stretch between two sigmas
Steps: TypeAlias = "Iterator[Tensor]"  # x after each step
Sigmas = Sequence[float]


def toward(clean: Tensor, x: Tensor, sigma: float, target: float, eta: float = 0) -> Tensor:
    """The exact step if the clean latent stayed as it is. With eta, the SDE's step without its noise."""
    return clean.lerp(x, (target / sigma) ** (1 + eta))


def slope(clean: Tensor, x: Tensor, sigma: float) -> Tensor:
    """dx/dσ, which is also the noise that x is thought to hold."""
    return (x - clean) / sigma


def overshoot(sigma: float, target: float, eta: float) -> float:
    """An ancestral step goes down to this sigma, and then comes back up to the target with fresh noise."""
    return target * math.sqrt(max(0, 1 - eta**2 * (1 - (target / sigma) ** 2)))


def renoised(x: Tensor, noise: Noise, sigma: float, target: float, below: float) -> Tensor:
    return x + noise(sigma, target) * math.sqrt(target**2 - below**2) if below < target else x


def ancestral(
    denoise: Denoiser, noise: Noise, sigma: float, target: float, eta: float
) -> tuple[float, Callable[[Tensor], Tensor]]:
    """The sigma that such a step goes down to, and the way back up. For a flow model that also weakens the signal."""
    if not (denoise.levels.is_flow and eta):
        below = overshoot(sigma, target, eta)
        return below, lambda x: renoised(x, noise, sigma, target, below)
    below = target * (1 - eta * (1 - target / sigma))
    kept = (1 - target) / (1 - below)
    return below, lambda x: renoised(x * kept, noise, sigma, target, below * kept)


def phi(order: int, z: float) -> float:
    """The φ functions of exponential integrators: (eᶻ − 1)/z, (eᶻ − 1 − z)/z² and so on."""
    if abs(z) < 1e-3:
        return sum(z**power / math.factorial(power + order) for power in range(4))
    return (math.expm1(z) - sum(z**power / math.factorial(power) for power in range(1, order))) / z**order


def weighted(weights: Iterable[float], tensors: Iterable[Tensor]) -> Tensor:
    first, *rest = (tensor * float(weight) for weight, tensor in zip(weights, tensors, strict=True))
    return sum(rest, first)


def quadrature(start: float, end: float) -> tuple[Array, Array]:
    """Points and weights for integrating a smooth function."""
    points, weights = np.polynomial.legendre.leggauss(24)
    return start + (points + 1) * (end - start) / 2, weights * (end - start) / 2


def lagrange_integrals(nodes: Sequence[float], points: Array, weights: Array) -> list[float]:
    """How much the value at each node counts in the integral of the polynomial through them all."""
    return [
        float(np.sum(weights * math.prod((points - other) / (node - other) for other in nodes if other != node)))
        for node in nodes
    ]
