"""Settling, once for a run, where in the latent each prompt applies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentloom.diffusion.arrays import Window, cycled, inner_fade
from latentloom.diffusion.resizing import resize_mask
from latentloom.diffusion.signals import Signal, signal_for
from latentloom.diffusion.values import Array, Conditioning, Control, Cue, Latent, Model

LONGEST_FADE = 8
SMALLEST_MASK_AREA = 8


@dataclass(frozen=True)
class Region:
    signal: Signal
    window: Window
    has_area: bool
    weight: Array  # of its prediction within the window
    span: tuple[float, float]
    controls: tuple[Control, ...]


def regions_for(model: Model, prompts: Sequence[Conditioning], latent: Latent) -> list[list[Region]]:
    """The regions of each prompt, the positive one first."""
    regions = [[_region(model, cue, latent, index > 0) for cue in prompt.cues] for index, prompt in enumerate(prompts)]
    # Guidance compares like with like only if every prompt is denoised in every area.
    for own in regions:
        for region in [region for region in own if region.has_area]:
            for others in regions:
                if others is not own and (nearest := _enclosing(others, region)):
                    others.append(replace(region, signal=nearest.signal))
    cues = zip(prompts[0].cues, regions[0], strict=False)
    shared = [region.controls for cue, region in cues if cue.shares_controls and not region.has_area]
    for others in regions[1:]:
        whole = [index for index, region in enumerate(others) if not region.has_area]
        if whole and not any(others[index].controls for index in whole):
            for turn, controls in enumerate(shared):
                others[whole[turn % len(whole)]] = replace(others[whole[turn % len(whole)]], controls=controls)
    return regions


def _enclosing(candidates: Sequence[Region], region: Region) -> Region | None:
    """The smallest that holds the region, unless that has the very same area."""

    def holds(other: Region) -> bool:
        pairs = zip(other.window, region.window, strict=True)
        return all(outer.start <= inner.start and inner.stop <= outer.stop for outer, inner in pairs)

    def size(other: Region) -> tuple[bool, int]:
        rows, columns = other.window
        return not other.has_area, (rows.stop - rows.start) * (columns.stop - columns.start)

    nearest = min(filter(holds, candidates), key=size, default=None)
    return None if nearest and nearest.has_area and nearest.window == region.window else nearest


def _region(model: Model, cue: Cue, latent: Latent, is_negative: bool) -> Region:
    signal = signal_for(model, cue, latent, is_negative)
    count, _, height, width = latent.samples.shape
    mask = None if cue.mask is None else cycled(resize_mask(cue.mask[:count], width, height), count)[:, None]
    area = _bounds(mask) if mask is not None and cue.mask_sets_area else cue.area or _in_shares(cue, height, width)
    top, left, rows, columns = area or (0, 0, height, width)
    if top >= height or left >= width:
        raise ValueError(
            f"a prompt's area starts at ({8 * left}, {8 * top}), outside the {8 * width}×{8 * height} picture"
        )
    rows, columns = min(rows, height - top), min(columns, width - left)
    window = (slice(top, top + rows), slice(left, left + columns))
    reach = (min(LONGEST_FADE, rows // 4), min(LONGEST_FADE, columns // 4))
    weight = inner_fade(window, (height, width), reach) if mask is None else mask[..., *window]
    return Region(signal, window, area is not None, weight * cue.strength, cue.span, cue.controls)


def _in_shares(cue: Cue, height: int, width: int) -> tuple[int, int, int, int] | None:
    if cue.area_shares is None:
        return None
    top, left, rows, columns = (
        round(share * side) for share, side in zip(cue.area_shares, (height, width) * 2, strict=True)
    )
    return top, left, max(1, rows), max(1, columns)


def _bounds(mask: Array) -> tuple[int, int, int, int]:
    rows, columns = np.nonzero(mask.any((0, 1))) if mask.any() else (np.zeros(1, int),) * 2
    height, width = (max(SMALLEST_MASK_AREA, int(np.ptp(places)) + 1) for places in (rows, columns))
    return int(rows.min()), int(columns.min()), height, width
