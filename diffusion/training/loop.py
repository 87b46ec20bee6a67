"""The optimisation loop. A step's randomness follows from the seed and its number, so a resumed run ends the same."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentloom.diffusion.device import Device
from latentloom.diffusion.training.optimizers import optimizer_for
from latentloom.diffusion.training.results import PROGRESS, lasting
from latentloom.diffusion.training.values import Losses, TrainingPlan

SECONDS_BETWEEN_SAVES = 60.0
MOST_TIME_SAVING = 0.03
LARGEST_GRADIENT = 1.0

# From a source of randomness and the step's number, to what is minimised and what is reported as the loss.
Objective = Callable[[torch.Generator, int], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Workshop:
    """Where a training run computes, keeps its files and reports."""

    device: Device
    folder: Path
    on_step: Callable[[int, int, float], None]  # steps done, steps in all, loss

    def precision(self, plan: TrainingPlan) -> torch.dtype:
        return self.device.precision if plan.mixes_precision else torch.float32


def fit(
    groups: Iterable[Mapping[str, Tensor]], objective: Objective, plan: TrainingPlan, workshop: Workshop
) -> tuple[dict[str, Tensor], Losses]:
    """The trained parameters, or their moving average. Each group's gradient is clipped by itself."""
    run, path = _Run(list(groups), plan, workshop), workshop.folder / PROGRESS
    if path.exists():
        try:
            run.restore(torch.load(path, "cpu", weights_only=True))
        except (EOFError, RuntimeError, UnpicklingError) as error:
            raise ValueError(f"the saved progress is damaged; delete {path} to start again") from error
    next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
    while len(run.losses) < plan.steps:
        run.step(objective)
        if (start := time.monotonic()) > next_save:
            run.save(path)
            next_save = start + max(SECONDS_BETWEEN_SAVES, (time.monotonic() - start) / MOST_TIME_SAVING)
        try:
            workshop.on_step(len(run.losses), plan.steps, run.losses[-1])
        except BaseException:  # a cancel, which comes between steps and so loses none
            run.save(path)
            raise
    result = {name: tensor.detach().cpu() for name, tensor in (run.averages or run.parameters).items()}
    return result, Losses(np.array(run.losses, np.float32))


class _Run:
    def __init__(self, groups: list[Mapping[str, Tensor]], plan: TrainingPlan, workshop: Workshop) -> None:
        self.groups, self.plan = groups, plan
        self.device_type, self.precision = workshop.device.target.type, workshop.precision(plan)
        self.parameters = {name: tensor.requires_grad_() for group in groups for name, tensor in group.items()}
        self.optimizer = optimizer_for(self.parameters, plan)
        self.scaler = torch.GradScaler(self.device_type, enabled=self.precision == torch.float16)
        self.averages = {name: one.detach().clone() for name, one in self.parameters.items() if plan.ema_decay}
        self.losses: list[float] = []

    def step(self, objective: Objective) -> None:
        plan, done, loss = self.plan, len(self.losses), 0.0
        seed = int(np.random.SeedSequence([plan.seed, done]).generate_state(1)[0])
        generator = torch.Generator().manual_seed(seed)
        for _ in range(plan.accumulation):
            with torch.autocast(self.device_type, self.precision, enabled=self.precision != torch.float32):
                total, reported = objective(generator, done)
            self.scaler.scale(total / plan.accumulation).backward()
            loss += reported.item() / plan.accumulation
        if not math.isfinite(loss):
            raise ValueError(f"the loss became {loss} at step {done + 1}; lower the learning rate")
        self.scaler.unscale_(self.optimizer)
        for group in self.groups:
            torch.nn.utils.clip_grad_norm_(group.values(), LARGEST_GRADIENT)
        for settings in self.optimizer.param_groups:
            settings["lr"] = learning_rate(plan, done)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        # The average forgets quickly at first, or a short run would return little but its starting point.
        decay = min(plan.ema_decay, (done + 1) / (done + 10))
        for name, average in self.averages.items():
            average.lerp_(self.parameters[name].detach(), 1 - decay)
        self.losses.append(loss)

    def save(self, path: Path) -> None:
        state = {"parameters": self.parameters, "averages": self.averages, "losses": self.losses}
        with lasting(path) as partial:
            torch.save(state | {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}, partial)

    @torch.no_grad()
    def restore(self, state: Mapping[str, Any]) -> None:
        for own, saved in ((self.parameters, state["parameters"]), (self.averages, state["averages"])):
            for name, tensor in own.items():
                tensor.copy_(saved[name])
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        self.losses = state["losses"]


def learning_rate(plan: TrainingPlan, done: int) -> float:
    warmth = min(1, (done + 1) / (plan.warmup_steps + 1))
    decay = (1 + math.cos(math.pi * done / plan.steps)) / 2 if plan.schedule == "cosine" else 1
    return plan.learning_rate * warmth * decay
