"""A prompt through all of a family's text encoders, and their outputs joined."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from latentloom.diffusion import language, text
from latentloom.diffusion.families import FAMILIES, encoders_of
from latentloom.diffusion.families.family import TextEncoder
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.tokens import WINDOW
from latentloom.diffusion.values import Array, Clip, Cue, ModelError, Network, WeightsFile


@dataclass(frozen=True)
class Finders:
    """From names to files."""

    embedding: Callable[[str], Path]
    tokenizer: Callable[[str], Path]


def encode(residency: Residency, clip: Clip, prompt: str, find: Finders, own: Mapping[str, str | None]) -> Cue:
    """`own` has the prompts of encoders that get another. None is for no prompt at all, which is not the empty one."""
    prompts = {encoder.name: own.get(encoder.name, prompt) for encoder, _ in encoders_of(clip)}
    clips = tuple(network for network in clip.networks if network.kind == "clip")
    contexts, pooled = [], None
    if any(prompts[network.role] is not None for network in clips):
        texts = {name: one or "" for name, one in prompts.items()}
        cue = text.encode(residency, replace(clip, networks=clips), "", find.embedding, texts)
        # A CLIP encoder that is not loaded leaves zeros in its place.
        encoders = FAMILIES[clip.family].text_encoders
        before, *after = (0 if encoder.name in prompts else encoder.width for encoder in encoders)
        if encoders[0].gives_context:
            contexts.append(_margins(cue.context, before, sum(after)))
        pooled = None if cue.pooled is None else _margins(cue.pooled, before, sum(after))
    for encoder, network in encoders_of(clip):
        if encoder.tokenizer:
            contexts.append(_language(residency, clip, encoder, network, prompts[encoder.name], find))
    if not contexts:  # SD3 with no T5, and no prompt for CLIP
        contexts.append(np.zeros((1, WINDOW, 1), np.float32))
    width = max(context.shape[-1] for context in contexts)
    return Cue(clip.family, np.concatenate([_margins(one, 0, width - one.shape[-1]) for one in contexts], 1), pooled)


def _margins(array: Array, before: int, after: int) -> Array:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(before, after)])


@torch.inference_mode()
def _language(
    residency: Residency, clip: Clip, encoder: TextEncoder, network: Network, prompt: str | None, find: Finders
) -> Array:
    tokenizer = language.tokenizer_in(clip.tokenizer or WeightsFile.at(find.tokenizer(encoder.tokenizer)))
    if not encoder.depths:
        states = language.t5_states(
            residency.module(network), encoder, tokenizer, prompt, clip.layer or -1, find.embedding
        )
    elif clip.layer:
        raise ModelError(f"{clip.family} reads fixed layers of its text encoder; remove CLIPSetLastLayer")
    else:
        states = language.qwen_states(residency.module(network), encoder, tokenizer, prompt or "")
    return states.float().cpu().numpy()
