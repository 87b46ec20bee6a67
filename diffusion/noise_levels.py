"""The noise levels that a denoiser was trained on, and the map between them and its timesteps.

The arithmetic is float32 on purpose: a sigma halfway between two timesteps must round as it does in ComfyUI.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from latentloom.diffusion.schedules import shifted
from latentloom.diffusion.values import Training

TIMESTEPS = 1000
LCM_STRIDE = 20  # consistency models are distilled at 50 of the timesteps
# A signal of exactly zero would need an infinite sigma. This is the value that ComfyUI puts in its place.
FAINTEST_SIGNAL = 4.8973451890853435e-08


class NoiseLevels(ABC):
    ramp = staticmethod(torch.linspace)  # for schedules, which import no torch themselves
    is_flow = False

    def __init__(self, sigmas: Tensor) -> None:
        self.table: list[float] = sigmas.float().tolist()
        self.lowest, self.highest = self.table[0], self.table[-1]

    @abstractmethod
    def timestep(self, sigma: float) -> float: ...

    @abstractmethod
    def at_timesteps(self, timesteps: Tensor | Sequence[float]) -> list[float]: ...

    @abstractmethod
    def _at_share(self, share: float) -> float: ...

    def signal(self, sigma: float) -> float:
        """How much of the clean latent a noisy one holds."""
        return 1 - sigma if self.is_flow else 1

    def evenly_spaced(self, count: int) -> list[float]:
        return self.at_timesteps(self.ramp(self.timestep(self.highest), self.timestep(self.lowest), count))

    def at_fraction(self, done: float) -> float:
        """The sigma when this much of the denoising is done."""
        return math.inf if done <= 0 else 0.0 if done >= 1 else self._at_share(1 - done)


class Discrete(NoiseLevels):
    def __init__(self, training: Training) -> None:
        betas = torch.linspace(training.beta_start**0.5, training.beta_end**0.5, TIMESTEPS, dtype=torch.float64) ** 2
        signal = (1 - betas).cumprod(0)
        if training.zero_terminal_snr:  # Lin et al. 2023, algorithm 1
            root = signal.sqrt()
            signal = ((root - root[-1]) * root[0] / (root[0] - root[-1])) ** 2
            signal[-1] = FAINTEST_SIGNAL
        sigmas, self._stride = ((1 - signal) / signal).sqrt(), 1
        if training.prediction == "lcm":
            sigmas, self._stride = sigmas[LCM_STRIDE - 1 :: LCM_STRIDE].float(), LCM_STRIDE
        super().__init__(sigmas)
        self._logs = sigmas.log().float()

    def timestep(self, sigma: float) -> float:
        return (int((torch.tensor(sigma).log() - self._logs).abs().argmin()) + 1) * self._stride - 1

    def at_timesteps(self, timesteps: Tensor | Sequence[float]) -> list[float]:
        places = ((torch.as_tensor(timesteps) - (self._stride - 1)) / self._stride).clamp(0, len(self.table) - 1)
        below, above, fraction = places.floor().long(), places.ceil().long(), places.frac()
        return ((1 - fraction) * self._logs[below] + fraction * self._logs[above]).exp().tolist()

    def _at_share(self, share: float) -> float:
        return self.at_timesteps([share * (TIMESTEPS - 1)])[0]


class Continuous(NoiseLevels):
    """Karras et al. 2022, table 1."""

    def __init__(self, lowest: float, highest: float) -> None:
        super().__init__(self.ramp(math.log(lowest), math.log(highest), TIMESTEPS).exp())

    def timestep(self, sigma: float) -> float:
        return math.log(sigma) / 4

    def at_timesteps(self, timesteps: Tensor | Sequence[float]) -> list[float]:
        return (4 * torch.as_tensor(timesteps)).exp().tolist()

    def _at_share(self, share: float) -> float:
        return self.lowest * (self.highest / self.lowest) ** share


class Flow(NoiseLevels):
    """Rectified flow, whose timestep is a thousand times its sigma. The shift is equation 23 of Esser et al. 2024."""

    is_flow = True

    def __init__(self, training: Training) -> None:
        self._shift = shift = training.shift
        times = torch.arange(1, training.flow_levels + 1) / training.flow_levels
        # FLUX's longer table rounds as its own form of the equation does. A Brownian path changes with the last bits.
        sigmas = shifted(shift, times) if len(times) == TIMESTEPS else shift / (shift + (1 / times - 1))
        super().__init__(sigmas.clamp(max=1))

    def timestep(self, sigma: float) -> float:
        return TIMESTEPS * sigma

    def at_timesteps(self, timesteps: Tensor | Sequence[float]) -> list[float]:
        return shifted(self._shift, torch.as_tensor(timesteps) / TIMESTEPS).clamp(max=1).tolist()

    def _at_share(self, share: float) -> float:
        return shifted(self._shift, share)


def levels_of(training: Training) -> NoiseLevels:
    if training.prediction == "flow":
        return Flow(training)
    return Continuous(*training.sigma_range) if training.sigma_range else Discrete(training)
