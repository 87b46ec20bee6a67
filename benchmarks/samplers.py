"""Each deterministic sampler's error against its denoiser calls, on a trained model. Needs matplotlib.

    python benchmarks/samplers.py docs/samplers.svg

The model is google/ddpm-cifar10-32. The error is the RMS distance, in pixels that run from -1 to 1, from what the
same noise gives in 200 steps of dpmpp_2m.
"""

import math
import sys

import matplotlib.pyplot as plt
import numpy as np
import torch
from diffusers import DDPMScheduler, UNet2DModel
from torch import Tensor

from latentloom.diffusion.noise_levels import Continuous
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import sigmas_for

MODEL, PICTURES, BUDGETS = "google/ddpm-cifar10-32", 4, (6, 10, 16, 26)
CALLS_PER_STEP = {"euler": 1, "heun": 2, "dpm_2": 2, "lms": 1, "dpmpp_2m": 1, "ipndm": 1, "deis": 1, "uni_pc_bh2": 1}


class Denoiser:
    def __init__(self) -> None:
        self.unet, self.calls = UNet2DModel.from_pretrained(MODEL), 0
        signal = DDPMScheduler.from_pretrained(MODEL).alphas_cumprod
        self.log_sigmas = ((1 - signal) / signal).log().numpy() / 2
        self.levels = Continuous(math.exp(self.log_sigmas[0]), 14.6)  # Stable Diffusion's highest sigma

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        self.calls += 1
        timestep = np.interp(math.log(sigma), self.log_sigmas, np.arange(len(self.log_sigmas)))
        return x - sigma * self.unet(x / math.hypot(sigma, 1), torch.tensor([timestep])).sample


@torch.inference_mode()
def main() -> None:
    denoise, noise = Denoiser(), torch.randn(PICTURES, 3, 32, 32, generator=torch.manual_seed(0))

    def sample(name: str, steps: int) -> Tensor:
        sigmas, denoise.calls = sigmas_for("karras", denoise.levels, steps, 1, SAMPLERS[name].skips_lowest_sigma), 0
        return [*SAMPLERS[name].run(denoise, noise * math.hypot(sigmas[0], 1), sigmas, None)][-1]

    exact = sample("dpmpp_2m", 200)
    for name, calls in CALLS_PER_STEP.items():
        runs = [
            (float((sample(name, budget // calls) - exact).square().mean().sqrt()), denoise.calls) for budget in BUDGETS
        ]
        print(f"{name:12}", *(f"{error:.4f} at {used:2} calls;" for error, used in runs), flush=True)
        plt.loglog([used for _, used in runs], [error for error, _ in runs], "o-", label=name)
    plt.gca().set(xlabel="denoiser calls", ylabel="RMS error", title=f"{MODEL}, karras schedule")
    plt.xticks(BUDGETS, map(str, BUDGETS))
    plt.gca().xaxis.set_minor_formatter("")
    plt.legend()
    plt.rcParams["svg.fonttype"] = "none"
    plt.savefig(sys.argv[1], metadata={"Date": None}, bbox_inches="tight")


if __name__ == "__main__":
    main()
