"""The denoising objective: noise a latent to a random timestep, and predict the noise or v."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentloom.diffusion import text
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.latent_space import to_model
from latentloom.diffusion.noise_levels import TIMESTEPS, levels_of
from latentloom.diffusion.prompt import Span
from latentloom.diffusion.tokens import Tokenized, tokenized
from latentloom.diffusion.training.batches import Buckets
from latentloom.diffusion.training.loop import Objective
from latentloom.diffusion.training.values import DatasetLatents, DatasetTexts, TrainingPlan
from latentloom.diffusion.values import Clip, Model, ModelError

# From captions to their contexts and pooled summaries.
Reader = Callable[[Sequence[str]], tuple[list[Tensor], Tensor | None]]


def check(model: Model, latents: DatasetLatents, texts: DatasetTexts) -> None:
    if latents.paths != texts.paths:
        raise ValueError("the latents and the texts come from different datasets")
    if model.network.kind != "unet":
        raise ModelError(f"{model.label} cannot be trained: only SD 1.x, 2.x and XL can")
    config, ((_, blank), *_) = json.loads(model.network.config), texts.encodings
    if texts.clip.family != model.family or blank.context.shape[-1] != config["cross_attention_dim"]:
        raise ModelError(f"the captions were encoded by an {texts.clip.family} text encoder, not for {model.label}")
    if model.training.prediction not in ("eps", "v") or model.training.sigma_range:
        raise ModelError(f"{model.label} cannot be trained: only models that predict noise or v in 1,000 steps can")
    if config.get("in_channels", 4) != len(latents.samples[0]):
        raise ModelError(f"{model.label} is an inpainting or editing model, which cannot be trained")


def noised(clean: Tensor, noise: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
    """The noisy latent (Ho et al. 2020, equation 4) and its v (Salimans and Ho 2022)."""
    signal = (1 + sigma**2).rsqrt()
    return signal * (clean + sigma * noise), signal * (noise - sigma * clean)


def objective(
    unet: Any, model: Model, latents: DatasetLatents, texts: DatasetTexts, read: Reader, plan: TrainingPlan
) -> Objective:
    # Captions of other lengths would have to be repeated to a common multiple.
    lengths = {caption: cue.context.shape[1] for caption, cue in texts.encodings}
    buckets = Buckets([(one.shape, lengths[own]) for one, own in zip(latents.samples, texts.captions, strict=True)])
    sigmas = torch.tensor(levels_of(model.training).table)
    count, size_signal, device = plan.batch_size, FAMILIES[model.family].size_signal, next(unet.parameters()).device

    def loss(generator: torch.Generator, step: int) -> tuple[Tensor, Tensor]:
        chosen = buckets.draw(count, generator)
        clean = torch.tensor(to_model(model, np.stack([latents.samples[index] for index in chosen])))
        noise = torch.randn(clean.shape, generator=generator)
        # One from each equal part of the range: as uniform as independent draws, with less variance.
        places = (torch.randperm(count, generator=generator) + torch.rand(count, generator=generator)) / count
        timesteps = (places * TIMESTEPS).long().clamp(max=TIMESTEPS - 1)
        noisy, v = noised(clean, noise, sigmas[timesteps].view(-1, 1, 1, 1))
        dropped = (torch.rand(count, generator=generator) < plan.caption_dropout).tolist()
        contexts, pooled = read(["" if drop else texts.captions[i] for i, drop in zip(chosen, dropped, strict=True)])
        extras = {}
        if size_signal and pooled is not None:
            sizes = size_signal({"width": 8 * clean.shape[3], "height": 8 * clean.shape[2]}, False)
            extras = {
                "text_embeds": pooled.to(device),
                "time_ids": torch.tensor([sizes] * count, device=device).float(),
            }
        noisy = noisy.to(device, memory_format=torch.channels_last)
        guess = unet(noisy, timesteps.to(device), text.stacked(contexts).to(device), added_cond_kwargs=extras).sample
        error = torch.nn.functional.mse_loss(
            guess.float(), (v if model.training.prediction == "v" else noise).to(device)
        )
        return error, error

    return loss


def cached_reader(texts: DatasetTexts) -> Reader:
    encodings = dict(texts.encodings)

    def read(captions: Sequence[str]) -> tuple[list[Tensor], Tensor | None]:
        cues = [encodings[caption] for caption in captions]
        pooled = [torch.tensor(cue.pooled) for cue in cues if cue.pooled is not None]
        return [torch.tensor(cue.context) for cue in cues], torch.cat(pooled) if pooled else None

    return read


def live_reader(
    modules: Sequence[Any], clip: Clip, new_words: Mapping[str, Mapping[str, Tensor]] | None = None
) -> Reader:
    """For when the text encoders or their words are being trained."""

    def tokens(caption: str) -> Tokenized:
        return tokenized(clip, lambda encoder: [Span(caption, 1)], new_words=new_words)

    remembered = tokens if new_words else cache(tokens)
    return lambda captions: text.encoded(modules, clip, [remembered(caption) for caption in captions])
