"""One sampling run, from a seed to a latent, with the conventions that make ComfyUI's seeds carry over."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from latentloom.diffusion.arrays import cycled
from latentloom.diffusion.denoiser import GuidedDenoiser, Inpainting
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.latent_space import from_model, to_model
from latentloom.diffusion.noise import first_noise, latent_noise, noise_source
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.resizing import resize_mask
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.values import Array, Guider, Latent, Noise, Sampler

# Steps done, steps in all, and a function that gives a rough picture of the result so far.
OnStep = Callable[[int, int, Callable[[], Array] | None], None]


@torch.inference_mode()
def sample(
    residency: Residency,
    guider: Guider,
    sampler: Sampler,
    sigmas: Sequence[float],
    noise: Noise,
    latent: Latent,
    on_step: OnStep,
) -> tuple[Latent, Latent]:
    """The result, and the last estimate of the clean latent, which differs if the sigmas end above zero."""
    sigmas = [sigma for sigma, _ in groupby(np.array(sigmas, np.float32).tolist())]  # without steps of no length
    if len(sigmas) < 2:
        return latent, latent
    model, method, device = guider.model, SAMPLERS[sampler.name], residency.device.target
    original = torch.tensor(to_model(model, latent.samples), device=device)
    count, _, height, width = shape = original.shape
    start = (latent_noise(latent, noise.seed) if noise.is_added else torch.zeros(shape)).to(device)
    inpainting = None
    if latent.noise_mask is not None:
        mask = torch.tensor(cycled(resize_mask(latent.noise_mask, width, height), count)[:, None], device=device)
        outside = first_noise(shape, (noise.seed + 1) % 2**64).to(device) if method.inpaints_with_next_seed else start
        inpainting = Inpainting(mask, original, outside, sigmas)
    denoiser = GuidedDenoiser(residency, guider, latent, inpainting, method.needs_unguided)
    # From the top of the schedule the input is all noise, which then stands in for the signal's variance too.
    is_from_top = sigmas[0] > denoiser.levels.highest * (1 - 1e-5)
    x = original + start * (math.hypot(sigmas[0], 1) if is_from_top else sigmas[0])

    def preview() -> Array:
        colours = torch.tensor(FAMILIES[model.family].preview_colours)
        return (denoiser.latest[0].cpu().permute(1, 2, 0) @ colours[:-1] + colours[-1]).nan_to_num().numpy()

    options, total = {} if sampler.eta is None else {"eta": sampler.eta}, len(sigmas) - 1
    on_step(0, total, None)
    denoiser.latest = x
    source = noise_source(method.noise, x, sigmas, noise.seed, latent.part_of)
    for done, stepped in enumerate(method.run(denoiser, x, sigmas, source, **options), 1):
        x = stepped
        on_step(min(done, total), total, preview)
    result, clean = (replace(latent, samples=from_model(model, each.cpu().numpy())) for each in (x, denoiser.latest))
    return result, clean
