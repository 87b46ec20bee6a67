"""Making one latent of two."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from latentloom.diffusion.arrays import cycled, inner_fade, overlap, pasted
from latentloom.diffusion.values import Array, Latent
from latentloom.engine.inputs import Float
from latentloom.engine.node import node
from latentloom.nodes.types import Fraction, LatentOffset, Mask, check_size


@node("LatentAdd", category="latent")
def latent_add(samples1: Latent, samples2: Latent) -> Latent:
    """The sum. The second is cut and scaled to the first's size."""
    return replace(samples1, samples=samples1.samples + cycled(_fitted(samples2, samples1), len(samples1.samples)))


@node("LatentSubtract", category="latent")
def latent_subtract(samples1: Latent, samples2: Latent) -> Latent:
    """The difference, likewise."""
    return latent_add.function(samples1, latent_multiply.function(samples2, -1))


@node("LatentMultiply", category="latent")
def latent_multiply(samples: Latent, multiplier: Annotated[float, Float(-10, 10, step=0.01)] = 1.0) -> Latent:
    """A multiple."""
    return replace(samples, samples=samples.samples * multiplier)


@node("LatentBlend", category="latent")
def latent_blend(samples1: Latent, samples2: Latent, blend_factor: Fraction = 0.5) -> Latent:
    """blend_factor × samples1 + (1 − blend_factor) × samples2, at the first's size."""
    count = max(len(samples1.samples), len(samples2.samples))
    first, second = (cycled(one, count) for one in (samples1.samples, _fitted(samples2, samples1, "bicubic")))
    indices = samples1.batch_index and tuple(np.resize(samples1.batch_index, count).tolist())
    return replace(samples1, samples=second + blend_factor * (first - second), batch_index=indices)


@node("LatentBatch", category="latent")
def latent_batch(samples1: Latent, samples2: Latent) -> Latent:
    """One batch after the other, at the first's size. Each latent keeps the noise that it had in its own."""
    indices = tuple(index for one in (samples1, samples2) for index in one.batch_index or range(len(one.samples)))
    _check_batch(samples1, len(indices))
    joined = np.concatenate([samples1.samples, _fitted(samples2, samples1)])
    return replace(samples1, samples=joined, batch_index=indices, part_of=None)


def _fitted(latent: Latent, to: Latent, method: str = "bilinear") -> Array:
    from latentloom.diffusion.resizing import resize

    _check_alike(latent, to)
    _check_batch(to, len(latent.samples))
    return resize(latent.samples, to.samples.shape[3], to.samples.shape[2], method, crop=True)


def _check_batch(like: Latent, count: int) -> None:
    check_size(8 * like.samples.shape[3], 8 * like.samples.shape[2], count)


def _check_alike(one: Latent, other: Latent) -> None:
    if len(channels := {one.samples.shape[1], other.samples.shape[1]}) > 1:
        raise ValueError(f"latents of {min(channels)} and {max(channels)} channels are for different families")


@node("LatentComposite", category="latent")
def latent_composite(
    samples_to: Latent, samples_from: Latent, x: LatentOffset = 0, y: LatentOffset = 0, feather: LatentOffset = 0
) -> Latent:
    """Paste one latent on another, fading its edges over `feather` pixels."""
    _check_alike(samples_to, samples_from)
    window, _ = overlap(samples_to.samples, samples_from.samples, x // 8, y // 8)
    opacity = inner_fade(window, samples_to.samples.shape[2:], (feather // 8,) * 2)[None]
    return replace(samples_to, samples=pasted(samples_to.samples, samples_from.samples, x // 8, y // 8, opacity))


@node("LatentCompositeMasked", category="latent")
def latent_composite_masked(
    destination: Latent,
    source: Latent,
    x: LatentOffset = 0,
    y: LatentOffset = 0,
    resize_source: bool = False,
    mask: Mask | None = None,
) -> Latent:
    """Paste one latent on another through a mask."""
    from latentloom.diffusion.resizing import composited

    _check_alike(destination, source)
    return replace(
        destination, samples=composited(destination.samples, source.samples, x // 8, y // 8, resize_source, mask)
    )
