"""Sampling runs on the tiny models, below the level of workflows."""

from dataclasses import replace
from functools import cache

import numpy as np

from latentloom.diffusion import checkpoint, control_files, device, patching, sampling, text
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import (
    Conditioning,
    Control,
    FreeU,
    Guider,
    Latent,
    Noise,
    Sampler,
    Sampling,
    Shortcuts,
    Sigmas,
    WeightsFile,
)

TOLERANCES = {"fp32": 5e-4, "fp16": 0.02, "bf16": 0.15}
PIXELS = np.random.default_rng(0).random((1, 72, 88, 3), np.float32)
FEATURES = {
    "plain": {},
    "odd size": {"size": (9, 11)},
    "sd2": {"name": "sd2"},
    "sdxl": {"name": "xl"},
    "inpainting": {"name": "inpaint", "mask": PIXELS[..., 0].round()},
    "controlnet": {"control": True},
    "freeu": {"free_u": FreeU((1.3, 1.4), (0.9, 0.2)), "size": (16, 16)},
    "fast": {"shortcuts": Shortcuts(deep_every=2)},
    "brownian": {"sampler": "dpmpp_2m_sde"},
}


def on(name, precision="fp16"):
    return Residency(device.choose(name, precision))


@cache
def encoded(clip, words):
    return text.encode(on("cpu", "fp32"), clip, words, None)


def job(toolbox, name="tiny", size=(8, 8), lora=None, control=False, sampler="euler", seed=1, mask=None, **changes):
    model, clip, _ = checkpoint.describe(toolbox / "checkpoints" / f"{name}.safetensors")
    cues = [encoded(clip, words) for words in (f"fox number {seed}", "blurry")]
    if lora:
        model, _ = patching.with_lora(model, clip, WeightsFile.at(toolbox / "loras" / f"{lora}.safetensors"), 1, 0)
    if control:
        net = control_files.describe(WeightsFile.at(toolbox / "controlnet" / "control.safetensors"))
        cues = [replace(cue, controls=(Control(net, PIXELS, 0.8),)) for cue in cues]
    guider = Guider(replace(model, **changes), tuple(Conditioning((cue,)) for cue in cues), (4,))
    latent = Latent(np.zeros((1, 4, *size), np.float32), mask)
    return Sampling(guider, Sampler(sampler), Sigmas((14.6, 6, 3, 1.5, 0.5, 0)), Noise(seed), latent)


def sampled(residency, *runs):
    return np.concatenate([result.samples for result, _ in sampling.sample(residency, runs, lambda *step: None)])


def changing_jobs(toolbox):
    changes = [{}, {"lora": "lora"}, {"lora": "other"}, {}, {"size": (9, 7)}, {"lora": "lora", "seed": 2}, {}]
    return [job(toolbox, **change) for change in changes]
