"""Between the VAE's latents and those that a denoiser was trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.values import Array, Latent, Model, ModelError

# Playground 2.5 brings each channel to a mean of 0 and a deviation of 0.5.
PLAYGROUND_MEAN = np.array([-1.6574, 1.886, -1.383, 2.5155], np.float32)[:, None, None]
PLAYGROUND_SCALE = 0.5 / np.array([8.4927, 5.9022, 6.5498, 5.2299], np.float32)[:, None, None]


def to_model(model: Model, samples: Array) -> Array:
    return scaled(model, samples) if samples.any() else samples  # a blank one stays blank


def scaled(model: Model, samples: Array) -> Array:
    if model.training.standardises_latents:
        return (samples - PLAYGROUND_MEAN) * PLAYGROUND_SCALE
    return (samples - FAMILIES[model.family].latent_shift) * FAMILIES[model.family].latent_scale


def from_model(model: Model, samples: Array) -> Array:
    if model.training.standardises_latents:
        return samples / PLAYGROUND_SCALE + PLAYGROUND_MEAN
    return samples / FAMILIES[model.family].latent_scale + FAMILIES[model.family].latent_shift


def suited(model: Model, latent: Latent) -> Latent:
    """A blank canvas serves any family: it is made anew for the same picture."""
    (count, channels, *size), family = latent.samples.shape, FAMILIES[model.family]
    if channels == family.latent_channels or latent.samples.any():
        return replace(latent, samples=checked(model, latent.samples))
    rows, columns = (max(1, side * factor_of(channels) // family.latent_factor) for side in size)
    return replace(latent, samples=np.zeros((count, family.latent_channels, rows, columns), np.float32))


def checked(model: Model, samples: Array) -> Array:
    if samples.shape[1] != (taken := FAMILIES[model.family].latent_channels):
        advice = "encode it with that family's VAE"
        raise ModelError(f"{model.label} takes {taken} channels, but the latent has {samples.shape[1]}; {advice}")
    return samples


def area(shape: Sequence[int]) -> int:
    """Of one latent, in places of 8×8 pixels, by which memory and time go."""
    channels, height, width = shape[-3:]
    return height * width * (factor_of(channels) // 8) ** 2


def factor_of(channels: int) -> int:
    return next((family.latent_factor for family in FAMILIES.values() if family.latent_channels == channels), 8)
