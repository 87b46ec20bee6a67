"""One sampling run, from a seed to a latent, with the conventions that make ComfyUI's seeds carry over."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from latentloom.diffusion.denoiser import GuidedDenoiser
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.noise_levels import NoiseLevels
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import sigmas_for
from latentloom.diffusion.values import Array, Conditioning, Latent, Model, ModelError
from torch import Tensor

# Steps done, steps in all, and a function that gives a rough picture of the result so far.
OnStep = Callable[[int, int, Callable[[], Array] | None], None]


@dataclass(frozen=True)
class Sampling:
    seed: int
    steps: int
    cfg: float
    sampler: str
    schedule: str
    denoise: float


@torch.inference_mode()
def sample(
    residency: Residency,
    model: Model,
    prompts: tuple[Conditioning, Conditioning],
    latent: Latent,
    how: Sampling,
    on_step: OnStep,
) -> Latent:
    _check_fit(model, prompts, latent)
    family, levels, device = FAMILIES[model.family], NoiseLevels(model.training), residency.device.target
    if not (sigmas := sigmas_for(how.schedule, levels, how.steps, how.denoise)):
        return latent
    denoiser = GuidedDenoiser(residency, model, *prompts, how.cfg)
    clean = torch.tensor(latent.samples) * family.latent_scale
    # From the top of the schedule the input is all noise, which then stands in for the signal's variance too.
    is_from_top = sigmas[0] > levels.highest * (1 - 1e-5)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(how.seed))
    x = (clean + noise * (math.hypot(sigmas[0], 1) if is_from_top else sigmas[0])).to(device)
    generator = torch.Generator(device).manual_seed(how.seed)

    def fresh_noise() -> Tensor:
        return torch.randn(clean.shape, generator=generator, device=device)

    def preview() -> Array:
        assert denoiser.latest is not None
        colours = torch.tensor(family.preview_colours)
        return (denoiser.latest[0].cpu().permute(1, 2, 0) @ colours[:-1] + colours[-1]).nan_to_num().numpy()

    on_step(0, len(sigmas) - 1, None)
    for done, stepped in enumerate(SAMPLERS[how.sampler](denoiser, x, sigmas, fresh_noise), start=1):
        x = stepped
        on_step(done, len(sigmas) - 1, preview)
    return Latent((x / family.latent_scale).cpu().numpy())


def _check_fit(model: Model, prompts: tuple[Conditioning, ...], latent: Latent) -> None:
    config, name = json.loads(model.network.config), model.network.file.path.name
    for prompt in prompts:
        if (width := prompt.context.shape[-1]) != config["cross_attention_dim"]:
            raise ModelError(
                f"the conditioning comes from an {prompt.family} text encoder of width {width}, "
                f"but {name} is {model.family} and takes width {config['cross_attention_dim']}"
            )
    if (channels := latent.samples.shape[1]) != config["in_channels"]:
        kind = {8: "an InstructPix2Pix model, which ", 9: "an inpainting model, which "}.get(config["in_channels"], "")
        raise ModelError(f"{name} is {kind or 'a model that '}takes {config['in_channels']} channels, not {channels}")
