"""Schedules for the custom samplers, and ways to cut them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from latentloom.diffusion import schedules
from latentloom.diffusion.values import Model, Sigmas, Training
from latentloom.engine.inputs import Choice, Float, Int
from latentloom.engine.node import node
from latentloom.nodes.types import Fraction, Step, Steps

ScheduleName = Annotated[str, Choice(tuple(schedules.SCHEDULES))]
Sigma = Annotated[float, Float(0, 5000, step=0.01)]

CATEGORY = "custom sampling"
HALVES = ("high_sigmas", "low_sigmas")
SD_HIGHEST, SD_LOWEST = 14.614642, 0.0291675
NEARLY_CLEAN = 0.0001  # no step can start from a sigma of zero


def check_sigma_range(values: Mapping[str, Any]) -> None:
    if not 0 < values.get("sigma_min", 1e-9) < values.get("sigma_max", 5000):
        raise ValueError("sigma_min must lie between 0 and sigma_max")


@node("BasicScheduler", category=CATEGORY)
def basic_scheduler(
    model: Model, scheduler: ScheduleName = "simple", steps: Steps = 20, denoise: Fraction = 1.0
) -> Sigmas:
    """One of KSampler's schedules."""
    from latentloom.diffusion.noise_levels import levels_of

    return Sigmas(tuple(schedules.sigmas_for(scheduler, levels_of(model.training), steps, denoise)))


@node("SDTurboScheduler", category=CATEGORY)
def sd_turbo_scheduler(model: Model, steps: Annotated[int, Int(1, 10)] = 1, denoise: Fraction = 1.0) -> Sigmas:
    """The schedule of SD Turbo and SDXL Turbo."""
    from latentloom.diffusion.noise_levels import levels_of

    return Sigmas(tuple(schedules.turbo(levels_of(model.training), steps, denoise)))


@node("AlignYourStepsScheduler", category=CATEGORY)
def align_your_steps_scheduler(
    model_type: Literal["SD1", "SDXL"] = "SD1", steps: Steps = 10, denoise: Fraction = 1.0
) -> Sigmas:
    """A schedule that was optimised for about ten steps."""
    return Sigmas(tuple(schedules.aligned(schedules.ALIGNED[model_type], steps, denoise)))


@node("KarrasScheduler", category=CATEGORY, check=check_sigma_range)
def karras_scheduler(
    steps: Steps = 20,
    sigma_max: Sigma = SD_HIGHEST,
    sigma_min: Sigma = SD_LOWEST,
    rho: Annotated[float, Float(0.1, 100, step=0.01)] = 7.0,
) -> Sigmas:
    """The karras schedule between any two levels. The higher `rho`, the more of the steps go to low noise."""
    from latentloom.diffusion.noise_levels import levels_of

    return Sigmas((*schedules.karras(levels_of(Training(sigma_range=(sigma_min, sigma_max))), steps, rho), 0.0))


@node("ExponentialScheduler", category=CATEGORY, check=check_sigma_range)
def exponential_scheduler(steps: Steps = 20, sigma_max: Sigma = SD_HIGHEST, sigma_min: Sigma = SD_LOWEST) -> Sigmas:
    """The exponential schedule between any two levels."""
    from latentloom.diffusion.noise_levels import levels_of

    return Sigmas((*schedules.exponential(levels_of(Training(sigma_range=(sigma_min, sigma_max))), steps), 0.0))


@node("SplitSigmas", category=CATEGORY, outputs=HALVES)
def split_sigmas(sigmas: Sigmas, step: Step = 0) -> tuple[Sigmas, Sigmas]:
    """The first `step` steps, and the rest."""
    return Sigmas(sigmas.levels[: step + 1]), Sigmas(sigmas.levels[step:])


@node("SplitSigmasDenoise", category=CATEGORY, outputs=HALVES)
def split_sigmas_denoise(sigmas: Sigmas, denoise: Fraction = 1.0) -> tuple[Sigmas, Sigmas]:
    """The same, with this share of the steps in the second part."""
    steps = max(0, len(sigmas.levels) - 1)
    return split_sigmas.function(sigmas, steps - round(steps * denoise))


@node("FlipSigmas", category=CATEGORY)
def flip_sigmas(sigmas: Sigmas) -> Sigmas:
    """The schedule backwards, along which a sampler that adds no noise takes a picture back to its noise."""
    return Sigmas(tuple(level or NEARLY_CLEAN for level in reversed(sigmas.levels)))
