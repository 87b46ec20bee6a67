"""Sampling several jobs' latents as one batch. Each keeps its own prompts and noise."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from latentloom.diffusion.values import Array, Conditioning, Cue, Guider, Latent, Sampling


def likeness(run: Sampling) -> Hashable | None:
    """Runs with the same can be sampled together. None is for one that must go alone."""
    cues = [cue for prompt in run.guider.prompts for cue in prompt.cues]
    model = run.guider.model
    # These two decide what to compute by looking at the whole batch.
    if run.sampler.name == "dpm_adaptive" or (model.shortcuts and model.network.kind != "unet"):
        return None
    if run.latent.noise_mask is not None or not all(map(_is_plain, cues)):
        return None
    prompts = tuple(tuple((cue.context.shape, _rest(cue)) for cue in prompt.cues) for prompt in run.guider.prompts)
    canvas = run.latent.samples.shape, bool(run.latent.samples.any())  # a blank one is scaled in a way of its own
    return replace(run.guider, prompts=()), prompts, run.sampler, run.sigmas, canvas


def joined(runs: Sequence[Sampling]) -> tuple[Guider, Latent]:
    first = runs[0]
    if len(runs) == 1:
        return first.guider, first.latent

    def each(arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays).repeat(len(first.latent.samples), 0)

    def cue(alike: Sequence[Cue]) -> Cue:
        pooled = [one.pooled for one in alike if one.pooled is not None]
        return replace(alike[0], context=each([one.context for one in alike]), pooled=each(pooled) if pooled else None)

    prompts = tuple(
        Conditioning(tuple(map(cue, zip(*(prompt.cues for prompt in alike), strict=True))))
        for alike in zip(*(run.guider.prompts for run in runs), strict=True)
    )
    return replace(first.guider, prompts=prompts), Latent(np.concatenate([run.latent.samples for run in runs]))


def _rest(cue: Cue) -> tuple[object, ...]:
    return tuple(value for name, value in vars(cue).items() if name not in ("context", "pooled"))


def _is_plain(cue: Cue) -> bool:
    """Masks, controls and references are pictures, which would each need a place in the batch too."""

    def is_plain(value: object) -> bool:
        return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, str | int | float | None)

    return is_plain(_rest(cue))
