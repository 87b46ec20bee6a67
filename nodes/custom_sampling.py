"""A sampling run put together from its parts."""

from typing import Annotated, Literal

from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.values import Conditioning, Guider, Latent, Model, Noise, Sampler, Sampling, Sigmas
from latentloom.engine.context import Context
from latentloom.engine.inputs import Choice
from latentloom.engine.node import Task, node
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.sampling_tasks import MAY_DIFFER, SamplingTask, both
from latentloom.nodes.sigmas import CATEGORY
from latentloom.nodes.types import Cfg, Fraction, Seed

SamplerName = Annotated[str, Choice(tuple(SAMPLERS))]

RESULTS = ("output", "denoised_output")


@node("SamplerCustomAdvanced", category=CATEGORY, outputs=RESULTS, batches_over=MAY_DIFFER)
def sampler_custom_advanced(
    noise: Noise,
    guider: Guider,
    sampler: Sampler,
    sigmas: Sigmas,
    latent_image: Latent,
    runtime: Runtime,
    context: Context,
) -> Task[tuple[Latent, Latent]]:
    """Sample. The second result is the last guess at the clean latent."""
    return SamplingTask(Sampling(guider, sampler, sigmas, noise, latent_image), both, runtime, context)


@node("SamplerCustom", category=CATEGORY, outputs=RESULTS, batches_over=MAY_DIFFER)
def sampler_custom(
    *,
    model: Model,
    add_noise: bool = True,
    noise_seed: Seed = 0,
    cfg: Cfg = 8.0,
    positive: Conditioning,
    negative: Conditioning,
    sampler: Sampler,
    sigmas: Sigmas,
    latent_image: Latent,
    runtime: Runtime,
    context: Context,
) -> Task[tuple[Latent, Latent]]:
    """The same, with the noise and the guidance set here."""
    noise, guider = Noise(noise_seed, add_noise), Guider(model, (positive, negative), (cfg,))
    return SamplingTask(Sampling(guider, sampler, sigmas, noise, latent_image), both, runtime, context)


@node("RandomNoise", category=CATEGORY)
def random_noise(noise_seed: Seed = 0) -> Noise:
    """A seed's noise."""
    return Noise(noise_seed)


@node("DisableNoise", category=CATEGORY)
def disable_noise() -> Noise:
    """No noise at the start, for going on from another sampler's result."""
    return Noise(0, is_added=False)


@node("KSamplerSelect", category=CATEGORY)
def k_sampler_select(sampler_name: SamplerName = "euler") -> Sampler:
    """A sampler by its name."""
    return Sampler(sampler_name)


@node("SamplerDDIM", category=CATEGORY)
def sampler_ddim(eta: Fraction = 0.0) -> Sampler:
    """DDIM, from deterministic at an eta of 0 to DDPM at 1."""
    return Sampler("ddim", eta)


@node("BasicGuider", category=CATEGORY)
def basic_guider(model: Model, conditioning: Conditioning) -> Guider:
    """One prompt, and no guidance."""
    return Guider(model, (conditioning, Conditioning(())), (1,))


@node("CFGGuider", category=CATEGORY)
def cfg_guider(model: Model, positive: Conditioning, negative: Conditioning, cfg: Cfg = 8.0) -> Guider:
    """Classifier-free guidance."""
    return Guider(model, (positive, negative), (cfg,))


@node("DualCFGGuider", category=CATEGORY)
def dual_cfg_guider(
    model: Model,
    cond1: Conditioning,
    cond2: Conditioning,
    negative: Conditioning,
    cfg_conds: Cfg = 8.0,
    cfg_cond2_negative: Cfg = 8.0,
    style: Literal["regular", "nested"] = "regular",
) -> Guider:
    """Guidance from the negative to cond2 and from there to cond1, as InstructPix2Pix wants."""
    return Guider(model, (cond1, cond2, negative), (cfg_conds, cfg_cond2_negative), style == "nested")
