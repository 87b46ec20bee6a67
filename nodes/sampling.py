"""Samplers."""

import math
import time
from collections.abc import Callable
from typing import Annotated

from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import SCHEDULES
from latentloom.diffusion.values import Array, Conditioning, Latent, Model
from latentloom.engine import pictures
from latentloom.engine.context import Context
from latentloom.engine.inputs import Choice, Float, Int
from latentloom.engine.node import node
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Seed

SECONDS_BETWEEN_PREVIEWS = 0.25  # a preview makes a GPU wait


class StepReporter:
    def __init__(self, context: Context) -> None:
        self.context, self.last_preview = context, -math.inf

    def __call__(self, done: int, total: int, preview: Callable[[], Array] | None) -> None:
        jpeg = None
        if preview and (now := time.monotonic()) - self.last_preview > SECONDS_BETWEEN_PREVIEWS:
            jpeg, self.last_preview = pictures.encode(pictures.from_array(preview()), "JPEG"), now
        self.context.progress(done, total, jpeg)


@node("KSampler", category="sampling")
def k_sampler(
    *,
    model: Model,
    seed: Seed = 0,
    steps: Annotated[int, Int(1, 10000)] = 20,
    cfg: Annotated[float, Float(0, 100, step=0.1)] = 8.0,
    sampler_name: Annotated[str, Choice(tuple(SAMPLERS))] = "euler",
    scheduler: Annotated[str, Choice(tuple(SCHEDULES))] = "normal",
    positive: Conditioning,
    negative: Conditioning,
    latent_image: Latent,
    denoise: Annotated[float, Float(0, 1, step=0.01)] = 1.0,
    runtime: Runtime,
    context: Context,
) -> Latent:
    """Add noise to a latent and remove it again, guided toward one prompt and away from the other."""
    from latentloom.diffusion.sampling import Sampling, sample

    how = Sampling(seed, steps, cfg, sampler_name, scheduler, denoise)
    return sample(runtime.residency, model, (positive, negative), latent_image, how, StepReporter(context))
