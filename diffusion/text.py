"""Encoding a prompt of any length with CLIP."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from latentloom.diffusion import prompt
from latentloom.diffusion.checkpoint import kind_of
from latentloom.diffusion.header import read_shapes
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.tokenizer import END, START, token_ids
from latentloom.diffusion.values import Clip, Conditioning, ModelError, WeightsFile
from latentloom.diffusion.weights import read_tensors
from torch import Tensor

WINDOW = 77
ROOM = WINDOW - 2
# A shorter span moves whole to the next window rather than being cut.
SHORTEST_CUT_SPAN = 8
WINDOWS_PER_PASS = 8


class Token(NamedTuple):
    content: int | Tensor  # an id, or a learned vector
    weight: float = 1.0


@torch.inference_mode()
def encode(residency: Residency, clip: Clip, text: str, find_embedding: Callable[[str], Path]) -> Conditioning:
    if clip.network is None:
        raise ModelError("the checkpoint was saved without a text encoder")
    encoder: Any = residency.module(clip.network)
    if encoder.config.vocab_size != END + 1:
        raise ModelError(f"the text encoder knows {encoder.config.vocab_size:,} tokens, not CLIP's {END + 1:,}")
    spans: list[list[Token]] = []
    for span in prompt.parse(text):
        if span.is_embedding:
            vectors = _embedding(find_embedding(span.text), encoder.config.hidden_size)
            spans.append([Token(vector, span.weight) for vector in vectors])
        else:
            spans.append([Token(token, span.weight) for token in token_ids(span.text)])
    windows = [_framed(window) for window in _windows(spans)]
    states = _hidden_states(encoder, windows, clip.layer)
    weights = torch.tensor([[[token.weight] for token in window] for window in windows])
    if (weights != 1).any():
        states = _hidden_states(encoder, [_framed([])], clip.layer).lerp(states, weights)
    return Conditioning(clip.family, states.flatten(0, 1)[None].numpy())


def _windows(spans: Iterable[list[Token]]) -> list[list[Token]]:
    windows: list[list[Token]] = [[]]
    for span in spans:
        if len(span) < SHORTEST_CUT_SPAN and len(windows[-1]) + len(span) > ROOM:
            windows.append([])
        for token in span:
            if len(windows[-1]) == ROOM:
                windows.append([])
            windows[-1].append(token)
    return windows


def _framed(window: list[Token]) -> list[Token]:
    return [Token(START), *window, *[Token(END)] * (WINDOW - 1 - len(window))]


def _hidden_states(encoder: Any, windows: list[list[Token]], layer: int) -> Tensor:
    tables = encoder.embeddings
    device = tables.token_embedding.weight.device
    ids = [[token.content if isinstance(token.content, int) else 0 for token in window] for window in windows]
    vectors = tables.token_embedding(torch.tensor(ids, device=device))
    for row, window in enumerate(windows):
        for column, token in enumerate(window):
            if isinstance(token.content, Tensor):
                vectors[row, column] = token.content
    vectors += tables.position_embedding(torch.arange(WINDOW, device=device))
    causal_mask = torch.full((1, 1, WINDOW, WINDOW), -torch.inf, device=device).triu(1)
    blocks, results = encoder.encoder.layers, []
    for states in vectors.split(WINDOWS_PER_PASS):
        for block in blocks[: len(blocks) + layer + 1]:
            states = block(states, causal_mask)
        results.append(encoder.final_layer_norm(states).cpu())
    return torch.cat(results)


def _embedding(path: Path, width: int) -> Tensor:
    """The learned vectors of a textual-inversion file, whichever trainer wrote it."""
    file = WeightsFile.at(path)
    shapes = read_shapes(file)
    keys = [key for key in shapes if key.startswith(("emb_params", "string_to_param."))] or list(shapes)
    if "clip_g" in shapes:
        raise ModelError(f"{path.name} is an embedding for SDXL, but the text encoder is SD 1.x's")
    if len(keys) != 1:
        raise ModelError(f"{path.name} is not a textual-inversion embedding: it is {kind_of(shapes)}")
    if shapes[keys[0]][-1:] != (width,):
        raise ModelError(f"{path.name} is for another family: its shape is {shapes[keys[0]]}, not n × {width}")
    return read_tensors(file, keys)[keys[0]].reshape(-1, width)
