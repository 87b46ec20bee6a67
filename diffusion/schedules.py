"""Schedules: the falling noise levels (sigmas) that a sampler visits, ending in zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from latentloom.diffusion.noise_levels import NoiseLevels

LONGEST_SCHEDULE = 1_000_000


def normal(levels: NoiseLevels, steps: int) -> list[float]:
    return [*levels.evenly_spaced(steps), 0.0]


def karras(levels: NoiseLevels, steps: int, rho: float = 7.0) -> list[float]:
    """Karras et al. 2022, equation 5."""
    return [*(np.linspace(levels.highest ** (1 / rho), levels.lowest ** (1 / rho), steps) ** rho).tolist(), 0.0]


SCHEDULES: dict[str, Callable[[NoiseLevels, int], list[float]]] = {"normal": normal, "karras": karras}


def sigmas_for(schedule: str, levels: NoiseLevels, steps: int, denoise: float) -> list[float]:
    """Below a denoise of 1, these are the last `steps` of a longer schedule."""
    if denoise == 0:
        return []
    length = steps if denoise > 0.9999 else int(min(steps / denoise, LONGEST_SCHEDULE))
    return SCHEDULES[schedule](levels, length)[-(steps + 1) :]
