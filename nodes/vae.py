"""Between pictures and latents."""

from typing import Annotated

from latentloom.diffusion.values import Latent, Vae
from latentloom.engine.context import Context
from latentloom.engine.inputs import Int
from latentloom.engine.node import node
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Image

TileSide = Annotated[int, Int(64, 4096, step=32)]
Overlap = Annotated[int, Int(0, 4096, step=32)]
Frames = Annotated[int, Int(4, 4096, step=4)]


@node("VAEEncode", category="latent")
def vae_encode(pixels: Image, vae: Vae, runtime: Runtime, context: Context) -> Latent:
    """Turn pictures into latents. Sides are cropped evenly to a multiple of 8, or for FLUX.2 of 16."""
    from latentloom.diffusion.vae import encode

    return encode(runtime.residency, vae, pixels, context.progress)


@node("VAEDecode", category="latent")
def vae_decode(samples: Latent, vae: Vae, runtime: Runtime, context: Context) -> Image:
    """Turn latents into pictures."""
    from latentloom.diffusion.vae import decode

    return decode(runtime.residency, vae, samples, context.progress)


@node("VAEDecodeTiled", category="latent")
def vae_decode_tiled(
    *,
    samples: Latent,
    vae: Vae,
    tile_size: TileSide = 512,
    overlap: Overlap = 64,
    temporal_size: Frames = 64,
    temporal_overlap: Frames = 8,
    runtime: Runtime,
    context: Context,
) -> Image:
    """Decode in overlapping tiles, in less memory. The temporal inputs are for video, and mean nothing for pictures."""
    from latentloom.diffusion.vae import decode

    return decode(runtime.residency, vae, samples, context.progress, (tile_size, min(overlap, tile_size // 4)))


@node("VAEEncodeTiled", category="latent")
def vae_encode_tiled(
    *,
    pixels: Image,
    vae: Vae,
    tile_size: TileSide = 512,
    overlap: Overlap = 64,
    temporal_size: Frames = 64,
    temporal_overlap: Frames = 8,
    runtime: Runtime,
    context: Context,
) -> Latent:
    """Encode in the same way."""
    from latentloom.diffusion.vae import encode

    return encode(runtime.residency, vae, pixels, context.progress, (tile_size, min(overlap, tile_size // 4)))
