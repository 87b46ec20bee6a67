"""Latents: blank, from pixels, to pixels and to files."""

from typing import Annotated

import numpy as np
import safetensors.numpy
from latentloom.diffusion.values import Latent, Vae
from latentloom.engine import outputs
from latentloom.engine.context import Context
from latentloom.engine.events import Saved
from latentloom.engine.inputs import Int
from latentloom.engine.node import node
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import LONGEST_SIDE, BatchSize, FilePrefix, Image, check_pixels

Size = Annotated[int, Int(16, LONGEST_SIDE, step=8)]


@node("EmptyLatentImage", "EmptyLatent", category="latent", check=check_pixels)
def empty_latent_image(width: Size = 512, height: Size = 512, batch_size: BatchSize = 1) -> Latent:
    """A blank canvas for a sampler to fill. Sides are rounded down to a multiple of 8."""
    return Latent(np.zeros((batch_size, 4, height // 8, width // 8), np.float32))


@node("VAEEncode", category="latent")
def vae_encode(pixels: Image, vae: Vae, runtime: Runtime, context: Context) -> Latent:
    """Turn pictures into latents. Sides are cropped evenly to a multiple of 8."""
    from latentloom.diffusion.vae import encode

    return encode(runtime.residency, vae, pixels, context.progress)


@node("VAEDecode", category="latent")
def vae_decode(samples: Latent, vae: Vae, runtime: Runtime, context: Context) -> Image:
    """Turn latents into pictures."""
    from latentloom.diffusion.vae import decode

    return decode(runtime.residency, vae, samples, context.progress)


@node("SaveLatent", category="latent")
def save_latent(*, samples: Latent, filename_prefix: FilePrefix = "latents/Latentloom", context: Context) -> Saved:
    """Write a .latent file, as ComfyUI does, to the output folder."""
    # Without the empty tensor, ComfyUI takes the latent for a scaled one.
    tensors = {"latent_tensor": samples.samples, "latent_format_version_0": np.zeros(0, np.float32)}
    data = safetensors.numpy.save(tensors, dict(context.metadata()))
    return Saved(
        "latents", (outputs.save(context.folders, "output", outputs.expand(filename_prefix), ".latent", data),)
    )
