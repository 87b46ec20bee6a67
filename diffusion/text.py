"""Encoding prompts of any length with a family's CLIP encoders."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentloom.diffusion import prompt
from latentloom.diffusion.families import encoders_of
from latentloom.diffusion.families.family import TextEncoder
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.tokenizer import END, START
from latentloom.diffusion.tokens import ROOM, WINDOW, Token, Tokenized, Window, tokenized
from latentloom.diffusion.values import Clip, Cue

WINDOWS_PER_PASS = 32


def encode(
    residency: Residency,
    clip: Clip,
    text: str,
    find_embedding: Callable[[str], Path],
    texts_by_encoder: Mapping[str, str] | None = None,
) -> Cue:
    tokens = tokenized(clip, lambda encoder: prompt.parse((texts_by_encoder or {}).get(encoder, text)), find_embedding)
    return _cue(residency, clip, tokens)


def encode_caption(residency: Residency, clip: Clip, text: str) -> Cue:
    return _cue(residency, clip, tokenized(clip, lambda encoder: [prompt.Span(text, 1)]))


@torch.inference_mode()
def _cue(residency: Residency, clip: Clip, tokens: Tokenized) -> Cue:
    (context,), pooled = encoded(map(residency.module, clip.networks), clip, [tokens])
    return Cue(clip.family, context.cpu().numpy(), None if pooled is None else pooled.cpu().numpy())


def encoded(modules: Iterable[Any], clip: Clip, prompts: Sequence[Tokenized]) -> tuple[list[Tensor], Tensor | None]:
    """Each prompt's context, and their pooled summaries if the family uses them."""
    contexts, pooled = [], []
    for index, ((encoder, _), module) in enumerate(zip(encoders_of(clip), modules, strict=True)):
        states, summary = _states(module, encoder, [one[index] for one in prompts], clip.layer or encoder.layer)
        contexts.append(states)
        pooled += [] if summary is None else [summary]
    windows = torch.cat(contexts, -1).split([len(one[0]) for one in prompts])
    return [own.flatten(0, 1)[None] for own in windows], torch.cat(pooled, -1) if pooled else None


def stacked(contexts: Sequence[Tensor]) -> Tensor:
    """One batch from contexts of any lengths. Repeating a prompt's tokens leaves attention over them as it was."""
    length = math.lcm(*(context.shape[1] for context in contexts))
    return torch.cat([context.repeat(1, length // context.shape[1], 1) for context in contexts])


def _states(module: Any, encoder: TextEncoder, prompts: list[list[Window]], layer: int) -> tuple[Tensor, Tensor | None]:
    """Those of every window, and the pooled summary of each prompt's first."""
    windows = [window for one in prompts for window in one]
    is_weighted = any(token.weight != 1 for window in windows for token in window)
    padding = Token(0 if encoder.naming == "open_clip" else END)
    framed = [
        [Token(START), *window, Token(END), *[padding] * (ROOM - len(window))]
        for window in windows + [[]] * is_weighted
    ]
    blocks = module.encoder.layers
    depth = len(blocks) + getattr(module.config, "layers_cut", 0) + layer + 1
    depth = depth if depth > 0 else len(blocks)  # as in ComfyUI, skipping more layers than there are skips none
    states = torch.cat([_through(blocks[:depth], part) for part in _vectors(module, framed).split(WINDOWS_PER_PASS)])
    pooled = None
    if encoder.is_pooled:
        firsts = [0, *accumulate(map(len, prompts[:-1]))]
        last = module.final_layer_norm(_through(blocks[depth:], states[firsts]))
        pooled = last[range(len(prompts)), [len(one[0]) + 1 for one in prompts]]
        pooled = module.text_projection(pooled) if module.config.is_projected else pooled
    states = module.final_layer_norm(states) if encoder.is_normalised else states
    if is_weighted:  # a weight scales a token's distance from the empty prompt
        weights = states.new_tensor([[[token.weight] for token in window] for window in framed[:-1]])
        states = states[-1].lerp(states[:-1], weights)
    return states, pooled


def _vectors(module: Any, windows: list[Window]) -> Tensor:
    tables = module.embeddings
    device = tables.token_embedding.weight.device
    ids = [[token.content if isinstance(token.content, int) else 0 for token in window] for window in windows]
    vectors = tables.token_embedding(torch.tensor(ids, device=device))
    for row, window in enumerate(windows):
        for column, token in enumerate(window):
            if not isinstance(token.content, int):
                vectors[row, column] = token.content
    return vectors + tables.position_embedding(torch.arange(WINDOW, device=device))


def _through(blocks: Iterable[Any], states: Tensor) -> Tensor:
    causal_mask = torch.full((1, 1, WINDOW, WINDOW), -torch.inf, device=states.device).triu(1)
    for block in blocks:
        states = block(states, causal_mask)
    return states
