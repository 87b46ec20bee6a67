"""What the fast mode does to the demo model's pictures, beside taking fewer steps: python benchmarks/fast_mode.py

The error is the mean relative distance of 16 latents from those of 20 plain steps. On SD 1.5, the fast mode's 20 steps
take about as long as 9 plain ones.
"""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np

from latentloom.demo.words import LEFT_OUT, PLACES, caption
from latentloom.diffusion import checkpoint, device, sampling, text
from latentloom.diffusion.noise_levels import levels_of
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.schedules import sigmas_for
from latentloom.diffusion.shortcuts import shortened
from latentloom.diffusion.values import Conditioning, Guider, Latent, Noise, Sampler, Sampling, Shortcuts, Sigmas

CFG, PICTURES = 2, 16
WAYS = {"fast": (20, Shortcuts()), "9 steps": (9, None), "fast, every 2": (20, Shortcuts(2)), "12 steps": (12, None)}


def main() -> None:
    model, clip, _ = checkpoint.describe(Path(str(files("latentloom.demo") / "latentloom-demo.safetensors")))
    residency, places = Residency(device.choose("auto", "fp32")), [words[0] for words in PLACES.values()]
    captions = [caption(*LEFT_OUT[n % len(LEFT_OUT)], places[n % len(places)]) for n in range(PICTURES)]
    empty, *prompts = (Conditioning((text.encode_caption(residency, clip, words),)) for words in ("", *captions))

    def latents(sampler: str, steps: int, shortcuts: Shortcuts | None) -> np.ndarray:
        sigmas = Sigmas(tuple(sigmas_for("sgm_uniform", levels_of(model.training), steps, 1)))
        guiders = (Guider(replace(model, shortcuts=shortcuts), (prompt, empty), (CFG,)) for prompt in prompts)
        blank = Latent(np.zeros((1, 4, 16, 16), np.float32))
        runs = [shortened(Sampling(one, Sampler(sampler), sigmas, Noise(n), blank)) for n, one in enumerate(guiders)]
        return np.stack([result.samples.ravel() for result, _ in sampling.sample(residency, runs, lambda *step: None)])

    print(f"{'':16}" + "".join(f"{way:>15}" for way in WAYS))
    for sampler in ("euler", "dpmpp_2m", "uni_pc", "dpmpp_2m_sde"):
        plain = latents(sampler, 20, None)
        distances = (np.linalg.norm(latents(sampler, *way) - plain, axis=1) for way in WAYS.values())
        errors = (np.mean(distance / np.linalg.norm(plain, axis=1)) for distance in distances)
        print(f"{sampler:16}" + "".join(f"{error:15.3f}" for error in errors), flush=True)


if __name__ == "__main__":
    main()
