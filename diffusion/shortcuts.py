"""The fast mode for UNets: most passes guess the deep features, and compute only the outermost layers.

That is DeepCache (Ma et al. 2023), except that the features are carried forward and not reused as they were.
"""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import replace

import torch
from torch import Tensor

from latentloom.diffusion.fused.blocks import for_each_row
from latentloom.diffusion.noise_levels import levels_of
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.values import Sampling, Sigmas

LONGEST_REACH = 2  # in lengths of the last stretch


class Forecast:
    """The deep features of one batch through a run."""

    def __init__(self, deep_every: int) -> None:
        self._deep_every, self._passes, self._known = deep_every, 0, deque[tuple[Tensor, Tensor]](maxlen=2)

    def guess(self, x: Tensor) -> Tensor | None:
        """As far along their last change as each latent has come along its own. None when it is time to compute."""
        self._passes += 1
        if self._passes == 1 or (self._passes - 2) % self._deep_every == 0:
            return None
        (older_x, older), (newer_x, newer) = self._known
        stretch = newer_x - older_x
        covered, length = ((one * stretch).sum((1, 2, 3), keepdim=True) for one in (x.float() - newer_x, stretch))
        reach = (covered / length).nan_to_num().clamp(0, LONGEST_REACH)
        return older.lerp(newer, 1 + for_each_row(reach, len(newer)).to(newer.dtype))

    def learn(self, x: Tensor, deep: Tensor) -> None:
        self._known.append((x.float(), deep))


class Forecasts:
    """One for each batch. A batch that sat out a step, as while a timed ControlNet was on, starts afresh."""

    def __init__(self, deep_every: int) -> None:
        self._deep_every, self._timestep = deep_every, math.nan
        self._earlier, self._present = dict[Hashable, Forecast](), dict[Hashable, Forecast]()

    def of(self, batch: Hashable, timestep: float) -> Forecast:
        if timestep != self._timestep:
            self._timestep, self._earlier, self._present = timestep, self._present, {}
        return self._present.setdefault(batch, self._earlier.get(batch) or Forecast(self._deep_every))


def shortened(run: Sampling) -> Sampling:
    """Features cannot be guessed past fresh noise, so a sampler that adds it takes fewer of its steps instead."""
    model = run.guider.model
    if not model.shortcuts or model.network.kind != "unet" or not _adds_noise(run):
        return run
    steps = len(run.sigmas.levels) - 1
    fewer = min(steps, math.ceil(steps / model.shortcuts.deep_every) + 2)
    kept = tuple(run.sigmas.levels[step * steps // fewer] for step in range(fewer + 1))
    return replace(run, guider=replace(run.guider, model=replace(model, shortcuts=None)), sigmas=Sigmas(kept))


def _adds_noise(run: Sampling) -> bool:
    """Found by letting the sampler take two steps over nothing."""
    nothing, draws = torch.zeros(1, 1, 1, 1), []

    class Idle:
        levels, unguided = levels_of(run.guider.model.training), nothing

        def __call__(self, x: Tensor, sigma: float) -> Tensor:
            return nothing

    def noise(*span: float) -> Tensor:
        draws.append(span)
        return nothing

    list(SAMPLERS[run.sampler.name].run(Idle(), nothing, (2, 1, 0.5), noise, **run.sampler.options))
    return bool(draws) and len(run.sigmas.levels) > 1
