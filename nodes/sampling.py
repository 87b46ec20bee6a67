"""The samplers that most workflows use."""

from typing import Literal

from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import sigmas_for
from latentloom.diffusion.values import Conditioning, Guider, Latent, Model, Noise, Sampler, Sampling, Sigmas
from latentloom.engine.context import Context
from latentloom.engine.node import Task, node
from latentloom.nodes.custom_sampling import SamplerName
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.sampling_tasks import MAY_DIFFER, SamplingTask, result_only
from latentloom.nodes.sigmas import ScheduleName
from latentloom.nodes.types import Cfg, Fraction, Seed, Step, Steps


@node("KSampler", category="sampling", batches_over=MAY_DIFFER)
def k_sampler(
    *,
    model: Model,
    seed: Seed = 0,
    steps: Steps = 20,
    cfg: Cfg = 8.0,
    sampler_name: SamplerName = "euler",
    scheduler: ScheduleName = "normal",
    positive: Conditioning,
    negative: Conditioning,
    latent_image: Latent,
    denoise: Fraction = 1.0,
    runtime: Runtime,
    context: Context,
) -> Task[Latent]:
    """Add noise to a latent and remove it again, guided toward one prompt and away from the other."""
    sigmas = Sigmas(_sigmas(model, sampler_name, scheduler, steps, denoise))
    guider, sampler = Guider(model, (positive, negative), (cfg,)), Sampler(sampler_name)
    return SamplingTask(Sampling(guider, sampler, sigmas, Noise(seed), latent_image), result_only, runtime, context)


@node("KSamplerAdvanced", category="sampling", batches_over=MAY_DIFFER)
def k_sampler_advanced(
    *,
    model: Model,
    add_noise: Literal["enable", "disable"] = "enable",
    noise_seed: Seed = 0,
    steps: Steps = 20,
    cfg: Cfg = 8.0,
    sampler_name: SamplerName = "euler",
    scheduler: ScheduleName = "normal",
    positive: Conditioning,
    negative: Conditioning,
    latent_image: Latent,
    start_at_step: Step = 0,
    end_at_step: Step = 10000,
    return_with_leftover_noise: Literal["disable", "enable"] = "disable",
    runtime: Runtime,
    context: Context,
) -> Task[Latent]:
    """Run some of a schedule's steps, so that another sampler or model can take over."""
    levels = _sigmas(model, sampler_name, scheduler, steps, 1)[: end_at_step + 1]
    sigmas = Sigmas((levels if return_with_leftover_noise == "enable" else (*levels[:-1], 0.0))[start_at_step:])
    noise, guider = Noise(noise_seed, add_noise == "enable"), Guider(model, (positive, negative), (cfg,))
    sampling = Sampling(guider, Sampler(sampler_name), sigmas, noise, latent_image)
    return SamplingTask(sampling, result_only, runtime, context)


def _sigmas(model: Model, sampler: str, schedule: str, steps: int, denoise: float) -> tuple[float, ...]:
    from latentloom.diffusion.noise_levels import levels_of

    return tuple(sigmas_for(schedule, levels_of(model.training), steps, denoise, SAMPLERS[sampler].skips_lowest_sigma))
