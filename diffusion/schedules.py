"""Schedules: the falling noise levels (sigmas) that a sampler visits. Each gives those above zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from latentloom.diffusion.noise_levels import NoiseLevels

Time = TypeVar("Time", float, "Tensor")

LONGEST_SCHEDULE = 1_000_000
# Sabour et al. 2024, "Align Your Steps": the best eleven levels found for each family.
ALIGNED = {
    "SD1": (14.6146412293, 6.4745760956, 3.8636745985, 2.694615152, 1.8841921177, 1.3943805092,
            0.9642583904, 0.6523686016, 0.3977456272, 0.1515232662, 0.0291671582),
    "SDXL": (14.6146412293, 6.3184485287, 3.7681790315, 2.1811480769, 1.3405244945, 0.8620721141,
             0.5550693289, 0.3798540708, 0.2332364134, 0.1114188177, 0.0291671582),
}  # fmt: skip


def simple(levels: NoiseLevels, steps: int) -> list[float]:
    stride = len(levels.table) / steps
    return [levels.table[-1 - int(step * stride)] for step in range(steps)]


def sgm_uniform(levels: NoiseLevels, steps: int) -> list[float]:
    return levels.evenly_spaced(steps + 1)[:-1]


def karras(levels: NoiseLevels, steps: int, rho: float = 7.0) -> list[float]:
    """Karras et al. 2022, equation 5."""
    high, low = levels.highest ** (1 / rho), levels.lowest ** (1 / rho)
    return ((high + levels.ramp(0, 1, steps) * (low - high)) ** rho).tolist()


def exponential(levels: NoiseLevels, steps: int) -> list[float]:
    return levels.ramp(math.log(levels.highest), math.log(levels.lowest), steps).exp().tolist()


def ddim_uniform(levels: NoiseLevels, steps: int) -> list[float]:
    """A whole number of timesteps apart, so there may be a step more than was asked for."""
    sigmas = levels.table[1 :: max(1, len(levels.table) // steps)][::-1]
    return sigmas if steps > 1 else [levels.highest]  # the rule alone would start from almost no noise


def beta(levels: NoiseLevels, steps: int) -> list[float]:
    """Lee et al. 2024: more steps at both ends."""
    from scipy.special import betaincinv

    places = betaincinv(0.6, 0.6, np.linspace(1, 0, steps, endpoint=False)) * (len(levels.table) - 1)
    return [levels.table[place] for place in dict.fromkeys(np.rint(places).astype(int).tolist())]


def normal(levels: NoiseLevels, steps: int) -> list[float]:
    return levels.evenly_spaced(steps)


def linear_quadratic(levels: NoiseLevels, steps: int, first_half: float = 0.025) -> list[float]:
    """Polyak et al. 2024: half of the steps creep down in a line, and a parabola covers the rest."""
    half, step = steps // 2, np.arange(steps)
    rate = first_half / max(half, 1)
    covered = rate * step + (1 - rate * steps) * (np.maximum(step - half, 0) / (steps - half)) ** 2
    return ((1 - covered) * levels.highest).tolist()


def kl_optimal(levels: NoiseLevels, steps: int) -> list[float]:
    """Sabour et al. 2024, theorem 3.1: the best for Gaussian data."""
    return np.tan(np.linspace(math.atan(levels.highest), math.atan(levels.lowest), steps)).tolist()


SCHEDULES: dict[str, Callable[[NoiseLevels, int], list[float]]] = {
    schedule.__name__: schedule
    for schedule in (simple, sgm_uniform, karras, exponential, ddim_uniform, beta, normal, linear_quadratic, kl_optimal)
}


def sigmas_for(
    schedule: str, levels: NoiseLevels, steps: int, denoise: float, skip_lowest: bool = False
) -> list[float]:
    """Ending in zero. Below a denoise of 1, these are the last `steps` of a longer schedule."""
    if denoise == 0:
        return []
    length = steps if denoise > 0.9999 else int(min(steps / denoise, LONGEST_SCHEDULE))
    sigmas = SCHEDULES[schedule](levels, length + skip_lowest)
    sigmas = sigmas[:-1] if skip_lowest and len(sigmas) > 1 else sigmas
    return [*(sigmas if denoise > 0.9999 else sigmas[-steps:]), 0.0]


def aligned(levels: Sequence[float], steps: int, denoise: float) -> list[float]:
    logs = np.interp(np.linspace(0, 1, steps + 1), np.linspace(0, 1, len(levels)), np.log(levels))
    return [*np.exp(logs[steps - round(steps * denoise) : -1]).tolist(), 0.0]


def shifted(shift: float, time: Time) -> Time:
    return shift * time / (1 + (shift - 1) * time)


def flux2(steps: int, tokens: int) -> list[float]:
    """Black Forest Labs' fit of the best shift: a line in the tokens for 10 steps and one for 200, and between them."""
    few, many = 8.73809524e-05 * tokens + 1.89833333, 0.00016927 * tokens + 0.45666666
    exponent = many if tokens > 4300 else many + (many - few) * (steps - 200) / 190
    return [min(1, shifted(math.exp(exponent), 1 - step / steps)) for step in range(steps + 1)]


def turbo(levels: NoiseLevels, steps: int, denoise: float) -> list[float]:
    """Turbo models are trained at every hundredth timestep."""
    if levels.is_flow:
        raise ValueError("this schedule is for SD Turbo and SDXL Turbo; use BasicScheduler with a flow model")
    timesteps = range(999, 0, -100)[10 - int(10 * denoise) :][:steps]
    return [*levels.at_timesteps(list(timesteps)), 0.0]
