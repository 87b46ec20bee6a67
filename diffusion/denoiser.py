"""A UNet as the function that samplers want, with classifier-free guidance."""

import math
from collections.abc import Sequence

import torch
from latentloom.diffusion.noise_levels import NoiseLevels
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import Conditioning, Model
from torch import Tensor

# Prompts of different lengths share a pass if repeating them to a common length costs at most this factor.
MOST_REPEATS = 4


class GuidedDenoiser:
    def __init__(
        self, residency: Residency, model: Model, positive: Conditioning, negative: Conditioning, cfg: float
    ) -> None:
        self.unet, self.device = residency.module(model.network), residency.device
        self.levels, self.prediction, self.cfg = NoiseLevels(model.training), model.training.prediction, cfg
        prompts = [positive] if cfg == 1 else [positive, negative]
        self.passes = _stacked([self._placed(torch.tensor(prompt.context)) for prompt in prompts])
        self.latest: Tensor | None = None  # for previews

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        spread = math.hypot(sigma, 1)
        scaled, timestep = self._placed(x / spread), self.levels.timestep(sigma)
        outputs = torch.cat([self._predict(scaled, timestep, contexts) for contexts in self.passes]).float()
        output = outputs[0] if self.cfg == 1 else outputs[1].lerp(outputs[0], self.cfg)
        self.latest = x - sigma * output if self.prediction == "eps" else x / spread**2 - output * (sigma / spread)
        return self.latest

    def _predict(self, x: Tensor, timestep: int, contexts: Tensor) -> Tensor:
        """The output for every context and every latent, in that order of dimensions."""
        latents = x.repeat(len(contexts), 1, 1, 1).contiguous(memory_format=torch.channels_last)
        prompts = contexts.repeat_interleave(len(x), 0)
        limit = self.device.batch_limit(x.shape[2] * x.shape[3])
        batches = zip(latents.split(limit), prompts.split(limit), strict=True)
        outputs = [self.unet(latent, timestep, prompt, return_dict=False)[0] for latent, prompt in batches]
        return torch.cat(outputs).unflatten(0, (len(contexts), len(x)))

    def _placed(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device.target, self.device.precision)


def _stacked(contexts: Sequence[Tensor]) -> list[Tensor]:
    """Repeating a prompt's tokens leaves attention over them as it was."""
    lengths = [context.shape[1] for context in contexts]
    common = math.lcm(*lengths)
    if common > MOST_REPEATS * min(lengths):
        return list(contexts)
    return [torch.cat([context.repeat(1, common // context.shape[1], 1) for context in contexts])]
