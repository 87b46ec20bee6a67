"""What a denoiser is told beside the noisy latent: a prompt, and whatever else its family takes."""

import json
from dataclasses import dataclass

import numpy as np

from latentloom.diffusion.arrays import cycled, stretched
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.latent_space import checked, scaled, to_model
from latentloom.diffusion.resizing import resize, resize_mask
from latentloom.diffusion.values import Array, Cue, Latent, Model, ModelError

# A grey picture as SD 1.x's denoiser sees it, for an inpainting model that is given no mask.
BLANK_REFERENCE = np.array([1, 0.8223, -0.6876, 0.6364, 0.1380], np.float32)[:, None, None]
EDITING_CHANNELS, INPAINTING_CHANNELS = 8, 9


@dataclass(frozen=True)
class Signal:
    context: Array
    pooled: Array | None
    sizes: list[float] | None
    reference: Array | None  # channels that go beside the whole latent's
    pictures: tuple[Array, ...]
    guidance: float


def signal_for(model: Model, cue: Cue, latent: Latent, is_negative: bool) -> Signal:
    _check_fit(model, cue)
    height, width = latent.samples.shape[2:]
    size_signal = FAMILIES[model.family].size_signal
    sizes = (
        size_signal({"width": 8 * width, "height": 8 * height, **dict(cue.sizes)}, is_negative) if size_signal else None
    )
    pictures = tuple(to_model(model, checked(model, picture)) for picture in cue.pictures)
    is_unet = model.network.kind == "unet"
    reference = _reference(model, cue, latent) if is_unet else _flux_reference(model, cue, latent, is_negative)
    return Signal(cue.context, cue.pooled, sizes, reference, pictures, cue.guidance)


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
        mask = cycled(resize_mask(latent.noise_mask[:count], width, height), count)[:, None]
    else:
        return np.broadcast_to(BLANK_REFERENCE, (count, 5, height, width))
    picture = fitted(latent.samples if cue.reference is None else cue.reference)
    return np.concatenate([mask.round(), to_model(model, picture)], 1)


def _flux_reference(model: Model, cue: Cue, latent: Latent, is_negative: bool) -> Array | None:
    """Canny and Depth take a picture. Fill also takes its mask, with each 8×8 pixels folded into channels."""
    config, (count, _, height, width) = json.loads(model.network.config), latent.samples.shape
    if not config.get("out_channels") or (multiple := config["in_channels"] // config["out_channels"]) == 1:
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
