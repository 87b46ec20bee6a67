"""Repainting a part of a picture, extending it, and editing it by instruction."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from latentloom.diffusion.arrays import cycled, multiple_of
from latentloom.diffusion.values import Conditioning, Latent, Vae
from latentloom.engine.context import Context
from latentloom.engine.inputs import Int
from latentloom.engine.node import node
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Image, LatentOffset, Mask, Offset, check_size
from latentloom.nodes.vae import vae_encode

PROMPTS_AND_LATENT = ("positive", "negative", "latent")


@node("SetLatentNoiseMask", category="inpainting")
def set_latent_noise_mask(samples: Latent, mask: Mask) -> Latent:
    """Let a sampler paint only where the mask is."""
    return replace(samples, noise_mask=mask)


@node("VAEEncodeForInpaint", category="inpainting")
def vae_encode_for_inpaint(
    *,
    pixels: Image,
    vae: Vae,
    mask: Mask,
    grow_mask_by: Annotated[int, Int(0, 64)] = 6,
    runtime: Runtime,
    context: Context,
) -> Latent:
    """Encode a picture with its masked part grey, for a sampler to fill at full denoise."""
    from scipy.ndimage import maximum_filter

    greyed, mask = _greyed(pixels, mask)
    grown = maximum_filter(mask.round(), max(1, grow_mask_by), mode="constant", axes=(1, 2))
    return replace(vae_encode.function(greyed, vae, runtime, context), noise_mask=grown)


@node("InpaintModelConditioning", category="inpainting", outputs=PROMPTS_AND_LATENT)
def inpaint_model_conditioning(
    *,
    positive: Conditioning,
    negative: Conditioning,
    vae: Vae,
    pixels: Image,
    mask: Mask,
    noise_mask: bool = True,
    runtime: Runtime,
    context: Context,
) -> tuple[Conditioning, Conditioning, Latent]:
    """Show an inpainting model the picture and the mask, but keep what is under the mask, so that any denoise works."""
    greyed, mask = _greyed(pixels, mask)
    shown = {"reference": vae_encode.function(greyed, vae, runtime, context).samples, "reference_mask": mask}
    latent = replace(vae_encode.function(pixels, vae, runtime, context), noise_mask=mask if noise_mask else None)
    return positive.changed(**shown), negative.changed(**shown), latent


def _greyed(pixels: Image, mask: Mask) -> tuple[Image, Mask]:
    """The picture with its masked part grey, and the mask at its size, both cropped as the VAE crops."""
    from latentloom.diffusion.resizing import resize_mask

    count, height, width, _ = pixels.shape
    window = multiple_of(8, height, width)
    mask = resize_mask(mask[:count], width, height)[:, *window]
    return np.where(cycled(mask, count)[..., None].round(), np.float32(0.5), pixels[:, *window]), mask


@node("InstructPixToPixConditioning", category="inpainting", outputs=PROMPTS_AND_LATENT)
def instruct_pix_to_pix_conditioning(
    positive: Conditioning, negative: Conditioning, vae: Vae, pixels: Image, runtime: Runtime, context: Context
) -> tuple[Conditioning, Conditioning, Latent]:
    """Show an InstructPix2Pix model the picture to edit."""
    picture = vae_encode.function(pixels, vae, runtime, context).samples
    return positive.changed(reference=picture), negative.changed(reference=picture), Latent(np.zeros_like(picture))


@node("ImagePadForOutpaint", category="inpainting")
def image_pad_for_outpaint(
    image: Image,
    left: LatentOffset = 0,
    top: LatentOffset = 0,
    right: LatentOffset = 0,
    bottom: LatentOffset = 0,
    feathering: Offset = 40,
) -> tuple[Image, Mask]:
    """Add grey margins, and a mask of them that fades into the picture."""
    count, height, width, _ = image.shape
    check_size(width + left + right, height + top + bottom, count)

    def nearness(length: int, before: int, after: int) -> Mask:
        places = np.arange(length, dtype=np.float32)
        distance = np.minimum(places if before else length, length - places if after else np.full_like(places, length))
        return (1 - distance / feathering).clip(0) ** 2

    inside = np.zeros((height, width), np.float32)
    if 0 < 2 * feathering < min(height, width):
        inside = np.maximum(nearness(height, top, bottom)[:, None], nearness(width, left, right))
    margins = ((top, bottom), (left, right))
    mask = np.pad(inside, margins, constant_values=1)
    return np.pad(image, ((0, 0), *margins, (0, 0)), constant_values=0.5), mask[None]
