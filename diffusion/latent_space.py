"""Between the VAE's latents and those that a denoiser was trained on."""

import numpy as np

from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.values import Array, Model

# Playground 2.5 brings each channel to a mean of 0 and a deviation of 0.5.
PLAYGROUND_MEAN = np.array([-1.6574, 1.886, -1.383, 2.5155], np.float32)[:, None, None]
PLAYGROUND_SCALE = 0.5 / np.array([8.4927, 5.9022, 6.5498, 5.2299], np.float32)[:, None, None]


def to_model(model: Model, samples: Array) -> Array:
    if model.training.standardises_latents:
        return (samples - PLAYGROUND_MEAN) * PLAYGROUND_SCALE if samples.any() else samples  # a blank one stays blank
    return samples * FAMILIES[model.family].latent_scale


def from_model(model: Model, samples: Array) -> Array:
    if model.training.standardises_latents:
        return samples / PLAYGROUND_SCALE + PLAYGROUND_MEAN
    return samples / FAMILIES[model.family].latent_scale
