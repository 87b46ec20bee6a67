"""The noise levels that a denoiser was trained on, and the map between them and its timesteps."""

import torch
from latentloom.diffusion.values import Training

TIMESTEPS = 1000
# A signal of exactly zero would need an infinite sigma. This is the value that ComfyUI puts in its place.
FAINTEST_SIGNAL = 4.8973451890853435e-08


class NoiseLevels:
    """The arithmetic is float32 on purpose: a sigma halfway between two timesteps must round as it does in ComfyUI."""

    def __init__(self, training: Training) -> None:
        betas = torch.linspace(training.beta_start**0.5, training.beta_end**0.5, TIMESTEPS, dtype=torch.float64) ** 2
        signal = (1 - betas).cumprod(0)
        if training.zero_terminal_snr:  # Lin et al. 2023, algorithm 1
            root = signal.sqrt()
            signal = ((root - root[-1]) * root[0] / (root[0] - root[-1])) ** 2
            signal[-1] = FAINTEST_SIGNAL
        sigmas = ((1 - signal) / signal).sqrt()
        self.lowest, self.highest = sigmas[0].float().item(), sigmas[-1].float().item()
        self._logs = sigmas.log().float()

    def timestep(self, sigma: float) -> int:
        return int((torch.tensor(sigma).log() - self._logs).abs().argmin())

    def evenly_spaced(self, count: int) -> list[float]:
        """The sigmas at `count` timesteps, from the last to the first."""
        timesteps = torch.linspace(TIMESTEPS - 1, 0, count)
        below, above, fraction = timesteps.floor().long(), timesteps.ceil().long(), timesteps.frac()
        return ((1 - fraction) * self._logs[below] + fraction * self._logs[above]).exp().tolist()
