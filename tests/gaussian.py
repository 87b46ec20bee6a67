"""Sampling without a network, from data whose exact solution is known."""

import math

import torch

from latentloom.diffusion.noise import noise_source
from latentloom.diffusion.noise_levels import levels_of
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.values import Training

BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
LEVELS = levels_of(Training())


class Gaussian:
    """The exact denoiser for data drawn from N(0, 1)."""

    levels = LEVELS

    def __call__(self, x, sigma):
        self.unguided = x / (1 + sigma**2)
        return self.unguided


def sampled(name, sigmas, count=64, **options):
    x = torch.randn(count, generator=torch.manual_seed(1)) * math.hypot(sigmas[0], 1)
    *_, result = SAMPLERS[name].run(Gaussian(), x, sigmas, noise_source("white", x, sigmas, 2), **options)
    return x, result
