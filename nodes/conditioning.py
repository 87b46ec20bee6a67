"""Mixing encoded prompts, and confining them in space and time."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np

from latentloom.diffusion.values import Conditioning, Cue
from latentloom.engine.inputs import Float, Int
from latentloom.engine.node import node
from latentloom.nodes.types import LONGEST_SIDE, Fraction, LatentOffset, Mask, Strength

AreaSide = Annotated[int, Int(64, LONGEST_SIDE, step=8)]
Moment = Annotated[float, Float(0, 1, step=0.001)]
MOST_CUES = 1000
MOST_TOKENS = 100_000


@node("ConditioningCombine", category="conditioning")
def conditioning_combine(conditioning_1: Conditioning, conditioning_2: Conditioning) -> Conditioning:
    """Denoise under both, and average the results where they overlap."""
    if len(cues := conditioning_1.cues + conditioning_2.cues) > MOST_CUES:
        raise ValueError(f"it would combine more than the limit of {MOST_CUES:,} prompts")
    return Conditioning(cues)


@node("ConditioningAverage", "ConditioningAverage ", category="conditioning")
def conditioning_average(
    conditioning_to: Conditioning, conditioning_from: Conditioning, conditioning_to_strength: Fraction = 1.0
) -> Conditioning:
    """Blend two encodings, token by token."""
    other, share = _only_cue(conditioning_from, conditioning_to), conditioning_to_strength

    def blended(cue: Cue) -> Cue:
        context, shared = cue.context * share, min(cue.context.shape[1], other.context.shape[1])
        context[:, :shared] += other.context[:, :shared] * (1 - share)
        if cue.pooled is None or other.pooled is None:
            return replace(cue, context=context)
        return replace(cue, context=context, pooled=cue.pooled * share + other.pooled * (1 - share))

    return Conditioning(tuple(map(blended, conditioning_to.cues)))


@node("ConditioningConcat", category="conditioning")
def conditioning_concat(conditioning_to: Conditioning, conditioning_from: Conditioning) -> Conditioning:
    """One encoding after the other, so that their words do not colour each other."""
    added = _only_cue(conditioning_from, conditioning_to).context
    if any(cue.context.shape[1] + added.shape[1] > MOST_TOKENS for cue in conditioning_to.cues):
        raise ValueError(f"it would be longer than the limit of {MOST_TOKENS:,} tokens")
    return Conditioning(
        tuple(replace(cue, context=np.concatenate([cue.context, added], 1)) for cue in conditioning_to.cues)
    )


def _only_cue(source: Conditioning, destination: Conditioning) -> Cue:
    if len(source.cues) > 1:
        raise ValueError("conditioning_from holds several combined prompts; link a single one")
    if len(families := {cue.family for cue in source.cues + destination.cues}) > 1:
        raise ValueError(f"the prompts were encoded for different families: {' and '.join(sorted(families))}")
    return source.cues[0]


@node("ConditioningSetArea", category="conditioning")
def conditioning_set_area(
    conditioning: Conditioning,
    width: AreaSide = 64,
    height: AreaSide = 64,
    x: LatentOffset = 0,
    y: LatentOffset = 0,
    strength: Strength = 1.0,
) -> Conditioning:
    """Confine a prompt to a rectangle."""
    return conditioning.changed(area=(y // 8, x // 8, height // 8, width // 8), strength=strength, mask_sets_area=False)


@node("ConditioningSetAreaPercentage", category="conditioning")
def conditioning_set_area_percentage(
    conditioning: Conditioning,
    width: Fraction = 1.0,
    height: Fraction = 1.0,
    x: Fraction = 0.0,
    y: Fraction = 0.0,
    strength: Strength = 1.0,
) -> Conditioning:
    """The same in shares of the picture's sides, so that it fits any size."""
    return conditioning.changed(area=None, area_shares=(y, x, height, width), strength=strength, mask_sets_area=False)


@node("ConditioningSetAreaStrength", category="conditioning")
def conditioning_set_area_strength(conditioning: Conditioning, strength: Strength = 1.0) -> Conditioning:
    """How much a prompt counts among those that it is combined with."""
    return conditioning.changed(strength=strength)


@node("ConditioningSetMask", category="conditioning")
def conditioning_set_mask(
    conditioning: Conditioning,
    mask: Mask,
    strength: Strength = 1.0,
    set_cond_area: Literal["default", "mask bounds"] = "default",
) -> Conditioning:
    """Confine a prompt to a mask. With "mask bounds", the denoiser sees only the rectangle around it."""
    return conditioning.changed(mask=mask * strength, mask_sets_area=set_cond_area != "default")


@node("ConditioningSetTimestepRange", category="conditioning")
def conditioning_set_timestep_range(conditioning: Conditioning, start: Moment = 0.0, end: Moment = 1.0) -> Conditioning:
    """Confine a prompt to a part of the denoising, where 0 is its beginning and 1 its end."""
    return conditioning.changed(span=(start, end))


@node("ConditioningZeroOut", category="conditioning")
def conditioning_zero_out(conditioning: Conditioning) -> Conditioning:
    """An encoding of zeros."""

    def zeroed(cue: Cue) -> Cue:
        return replace(cue, context=cue.context * 0, pooled=None if cue.pooled is None else cue.pooled * 0)

    return Conditioning(tuple(map(zeroed, conditioning.cues)))
