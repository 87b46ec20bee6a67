"""Settling, once for a run, where in the latent each prompt applies and what else the denoiser is told with it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentloom.diffusion.arrays import Window, cycled, inner_fade, stretched
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.latent_space import checked, scaled, to_model
from latentloom.diffusion.resizing import resize, resize_mask
from latentloom.diffusion.values import Array, Conditioning, Control, Cue, Latent, Model, ModelError

LONGEST_FADE = 8
SMALLEST_MASK_AREA = 8
# A grey picture as SD 1.x's denoiser sees it, for an inpainting model that is given no mask.
BLANK_REFERENCE = np.array([1, 0.8223, -0.6876, 0.6364, 0.1380], np.float32)[:, None, None]
EDITING_CHANNELS, INPAINTING_CHANNELS = 8, 9


@dataclass(frozen=True)
class Signal:
    """What the denoiser is told."""

    context: Array
    pooled: Array | None
    sizes: list[float] | None
    reference: Array | None  # channels that go beside the whole latent's
    pictures: tuple[Array, ...]
    guidance: float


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
    _check_fit(model, cue)
    count, _, height, width = latent.samples.shape
    mask = None if cue.mask is None else cycled(resize_mask(cue.mask, width, height), count)[:, None]
    area = _bounds(mask) if mask is not None and cue.mask_sets_area else cue.area
    top, left, rows, columns = area or (0, 0, height, width)
    if top >= height or left >= width:
        raise ValueError(
            f"a prompt's area starts at ({8 * left}, {8 * top}), outside the {8 * width}×{8 * height} picture"
        )
    rows, columns = min(rows, height - top), min(columns, width - left)
    window = (slice(top, top + rows), slice(left, left + columns))
    reach = (min(LONGEST_FADE, rows // 4), min(LONGEST_FADE, columns // 4))
    weight = inner_fade(window, (height, width), reach) if mask is None else mask[..., *window]
    size_signal = FAMILIES[model.family].size_signal
    sizes = (
        size_signal({"width": 8 * width, "height": 8 * height, **dict(cue.sizes)}, is_negative) if size_signal else None
    )
    pictures = tuple(to_model(model, checked(model, picture)) for picture in cue.pictures)
    is_unet = model.network.kind == "unet"
    reference = _reference(model, cue, latent) if is_unet else _flux_reference(model, cue, latent, is_negative)
    signal = Signal(cue.context, cue.pooled, sizes, reference, pictures, cue.guidance)
    return Region(signal, window, area is not None, weight * cue.strength, cue.span, cue.controls)


def _bounds(mask: Array) -> tuple[int, int, int, int]:
    rows, columns = np.nonzero(mask.any((0, 1))) if mask.any() else (np.zeros(1, int),) * 2
    height, width = (max(SMALLEST_MASK_AREA, int(np.ptp(places)) + 1) for places in (rows, columns))
    return int(rows.min()), int(columns.min()), height, width


def _reference(model: Model, cue: Cue, latent: Latent) -> Array | None:
    count, channels, height, width = latent.samples.shape
    taken = json.loads(model.network.config).get("in_channels", 4)
    if taken == channels:
        return None
    if taken not in (EDITING_CHANNELS, INPAINTING_CHANNELS):
        raise ModelError(f"{model.label} takes {taken} channels, but the latent has {channels}")

    def fitted(samples: Array) -> Array:
        return stretched(resize(samples, width, height, crop=True), count)

    if taken == EDITING_CHANNELS:
        picture = np.zeros_like(latent.samples) if cue.reference is None else fitted(cue.reference)
        return to_model(model, picture) if model.training.sigma_range else picture  # only CosXL's is scaled
    if cue.reference_mask is not None:
        mask = fitted(cue.reference_mask[:, None])
    elif latent.noise_mask is not None:
        mask = cycled(resize_mask(latent.noise_mask, width, height), count)[:, None]
    else:
        return np.broadcast_to(BLANK_REFERENCE, (count, 5, height, width))
    picture = fitted(latent.samples if cue.reference is None else cue.reference)
    return np.concatenate([mask.round(), to_model(model, picture)], 1)


def _flux_reference(model: Model, cue: Cue, latent: Latent, is_negative: bool) -> Array | None:
    """Canny and Depth take a picture. Fill also takes its mask, with each 8×8 pixels folded into channels."""
    config, (count, _, height, width) = json.loads(model.network.config), latent.samples.shape
    if (multiple := config["in_channels"] // (config.get("out_channels") or config["in_channels"])) == 1:
        return None
    if not is_negative and (cue.reference is None or (multiple > 2 and cue.reference_mask is None)):
        node = "InpaintModelConditioning" if multiple > 2 else "InstructPixToPixConditioning"
        raise ModelError(f"{model.label} needs a picture beside the prompt; pass the prompt through {node}")
    shown = np.zeros_like(latent.samples) if cue.reference is None else checked(model, cue.reference)
    picture = scaled(model, stretched(resize(shown, width, height, crop=True), count))
    if multiple == 2:
        return picture
    mask = np.ones((1, 1, 1), np.float32) if cue.reference_mask is None else cue.reference_mask
    mask = stretched(resize(mask[:, None], 8 * width, 8 * height, crop=True), count)
    folded = mask.reshape(count, height, 8, width, 8).transpose(0, 2, 4, 1, 3).reshape(count, 64, height, width)
    return np.concatenate([picture, folded], 1)


def _check_fit(model: Model, cue: Cue) -> None:
    family = FAMILIES[model.family]
    if cue.family != model.family:
        encoder = f"{'an' if cue.family.startswith('SD') else 'a'} {cue.family} text encoder"
        raise ModelError(f"the conditioning comes from {encoder}, and does not fit {model.label}")
    key = family.transformer.context_key if family.transformer else "cross_attention_dim"
    given, taken = cue.context.shape[-1], json.loads(model.network.config)[key]
    if given > taken or (given < taken and not family.takes_any_encoders):
        raise ModelError(f"the conditioning is {given} wide, and does not fit {model.label}, which takes {taken}")
    if cue.pictures and not (family.transformer and family.transformer.takes_pictures):
        raise ModelError(f"{model.label} cannot be shown a ReferenceLatent: only FLUX.1 and FLUX.2 can")
