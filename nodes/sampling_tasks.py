"""What every sampler node returns: a run that other jobs' runs may join."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from latentloom.diffusion.batching import likeness
from latentloom.diffusion.latent_space import area
from latentloom.diffusion.values import Array, Latent, Sampling, Shortcuts
from latentloom.engine import picture_bytes, pictures
from latentloom.engine.context import Context
from latentloom.engine.node import Task
from latentloom.nodes.runtime import Runtime

T = TypeVar("T")
SECONDS_BETWEEN_PREVIEWS = 0.25  # a preview makes a GPU wait
MAY_DIFFER = ("seed", "noise_seed", "noise", "positive", "negative", "guider", "latent_image")


class StepReporter:
    def __init__(self, context: Context) -> None:
        self.context, self.last_preview = context, -math.inf

    def __call__(self, done: int, total: int, preview: Callable[[], Array] | None) -> None:
        jpeg = None
        if preview and (now := time.monotonic()) - self.last_preview > SECONDS_BETWEEN_PREVIEWS:
            jpeg, self.last_preview = picture_bytes.encode(pictures.from_array(preview()), "JPEG"), now
        self.context.progress(done, total, jpeg)


@dataclass(frozen=True)
class SamplingTask(Task[T]):
    wanted: Sampling
    keep: Callable[[Latent, Latent], T]  # of the result and the last guess at the clean latent
    runtime: Runtime
    context: Context

    @property
    def sampling(self) -> Sampling:
        guider = self.wanted.guider
        if guider.model.shortcuts or not self.runtime.is_fast:
            return self.wanted
        return replace(self.wanted, guider=replace(guider, model=replace(guider.model, shortcuts=Shortcuts())))

    @property
    def likeness(self) -> Hashable:
        return likeness(self.sampling)

    @property
    def room(self) -> int:
        pixels = len(samples := self.wanted.latent.samples) * area(samples.shape)
        others = min(self.runtime.batch, self.runtime.device.runs_at_once(pixels)) - 1
        return others if others and self.likeness else 0

    def run(self, others: Sequence[Self]) -> list[T]:
        from latentloom.diffusion.sampling import sample
        from latentloom.diffusion.shortcuts import shortened

        runs = [shortened(task.sampling) for task in (self, *others)]
        return [self.keep(*pair) for pair in sample(self.runtime.residency, runs, StepReporter(self.context))]


def result_only(result: Latent, clean: Latent) -> Latent:
    return result


def both(result: Latent, clean: Latent) -> tuple[Latent, Latent]:
    return result, clean
