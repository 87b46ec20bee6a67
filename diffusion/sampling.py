"""One sampling run, from a seed to a latent, with the conventions that make ComfyUI's seeds carry over."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from latentloom.diffusion import previews
from latentloom.diffusion.arrays import cycled
from latentloom.diffusion.batching import joined
from latentloom.diffusion.denoiser import GuidedDenoiser, Inpainting
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.latent_space import from_model, suited, to_model
from latentloom.diffusion.noise import first_noise, latent_noise, noise_source
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.resizing import resize_mask
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.values import Array, Latent, Sampling

# Steps done, steps in all, and a function that gives a rough picture of the result so far.
OnStep = Callable[[int, int, Callable[[], Array] | None], None]


@torch.inference_mode()
def sample(residency: Residency, runs: Sequence[Sampling], on_step: OnStep) -> list[tuple[Latent, Latent]]:
    """For each of some alike runs, its result and its last estimate of the clean latent.

    The two differ if the sigmas end above zero.
    """
    runs = [replace(run, latent=suited(run.guider.model, run.latent)) for run in runs]
    sampler, (guider, latent) = runs[0].sampler, joined(runs)
    levels = np.array(runs[0].sigmas.levels, np.float32).tolist()
    sigmas = [sigma for sigma, _ in groupby(levels)]  # without steps of no length
    if len(sigmas) < 2:
        return [(run.latent, run.latent) for run in runs]
    model, method, device = guider.model, SAMPLERS[sampler.name], residency.device.target
    if (is_flow := model.training.prediction == "flow") and max(sigmas) > 1:
        raise ValueError(f"the sigmas reach {max(sigmas):.3g}, and those of {model.label} lie between 0 and 1")
    if method.noise != "white" and sigmas != sorted(sigmas, reverse=True):
        raise ValueError(f"{sampler.name} needs sigmas that fall; for rising ones use euler or dpmpp_2m")
    original = torch.tensor(to_model(model, latent.samples), device=device)
    count, _, height, width = shape = original.shape
    start = torch.cat([latent_noise(run.latent, run.noise) for run in runs]).to(device)
    inpainting = None
    if latent.noise_mask is not None:
        fitted = cycled(resize_mask(latent.noise_mask[:count], width, height), count)
        mask = torch.tensor(fitted[:, None], device=device)
        next_seed = (runs[0].noise.seed + 1) % 2**64
        outside = first_noise(shape, next_seed).to(device) if method.inpaints_with_next_seed else start
        inpainting = Inpainting(mask, original, outside, sigmas)
    denoiser = GuidedDenoiser(residency, guider, latent, inpainting, method.needs_unguided)
    # From the top of the schedule the input is all noise, which then stands in for the signal's variance too.
    is_from_top = not is_flow and sigmas[0] > denoiser.levels.highest * (1 - 1e-5)
    x = original * denoiser.levels.signal(sigmas[0]) + start * (math.hypot(sigmas[0], 1) if is_from_top else sigmas[0])

    def preview() -> Array:
        return previews.preview(FAMILIES[model.family], denoiser.latest[0].cpu().numpy())

    options, total = sampler.options, len(sigmas) - 1
    on_step(0, total, None)
    denoiser.latest = x
    later = method.steps_with_next_seed and device.type == "cpu"
    sources = [
        noise_source(method.noise, own, sigmas, (run.noise.seed + later) % 2**64, run.latent.part_of)
        for run, own in zip(runs, x.chunk(len(runs)), strict=True)
    ]
    steps = method.run_for(is_flow)(
        denoiser, x, sigmas, lambda *span: torch.cat([source(*span) for source in sources]), **options
    )
    for done, stepped in enumerate(residency.device.paced(steps), 1):
        x = stepped
        on_step(min(done, total), total, preview)
    x = x / denoiser.levels.signal(sigmas[-1])  # so that another sampler can go on from it
    results, cleans = (np.split(each.cpu().numpy(), len(runs)) for each in (x, denoiser.latest))
    return [
        (replace(run.latent, samples=from_model(model, result)), replace(run.latent, samples=from_model(model, clean)))
        for run, result, clean in zip(runs, results, cleans, strict=True)
    ]
