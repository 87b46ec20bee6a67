"""Encoding a prompt of any length with a family's CLIP encoders."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from latentloom.diffusion import prompt
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.families.family import TextEncoder
from latentloom.diffusion.header import read_shapes, wrong_kind
from latentloom.diffusion.layouts import layout_of
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.tokenizer import END, START, token_ids
from latentloom.diffusion.values import Clip, Cue, ModelError, Network, WeightsFile
from latentloom.diffusion.weights import read_tensors

WINDOW = 77
ROOM = WINDOW - 2
# A shorter span moves whole to the next window rather than being cut.
SHORTEST_CUT_SPAN = 8
WINDOWS_PER_PASS = 8


class Token(NamedTuple):
    content: int | Tensor  # an id, or a learned vector
    weight: float = 1.0


Window = list[Token]


@torch.inference_mode()
def encode(
    residency: Residency,
    clip: Clip,
    text: str,
    find_embedding: Callable[[str], Path],
    texts_by_encoder: Mapping[str, str] | None = None,
) -> Cue:
    if not clip.networks:
        raise ModelError("the checkpoint was saved without a text encoder")
    encoders = list(zip(FAMILIES[clip.family].text_encoders, clip.networks, strict=True))
    prompts = [
        _windows(
            _spans((texts_by_encoder or {}).get(encoder.name, text), encoder, network, clip.family, find_embedding)
        )
        for encoder, network in encoders
    ]
    contexts, pooled = [], None
    for (encoder, network), windows in zip(encoders, prompts, strict=True):
        windows = windows + [[]] * (max(map(len, prompts)) - len(windows))
        context, summary = _encoded(residency.module(network), encoder, windows, clip.layer or encoder.layer)
        contexts.append(context)
        pooled = pooled if summary is None else summary.numpy()
    return Cue(clip.family, torch.cat(contexts, -1).flatten(0, 1)[None].numpy(), pooled)


def _spans(text: str, encoder: TextEncoder, network: Network, family: str, find: Callable[[str], Path]) -> list[Window]:
    vocabulary, width = layout_of(network).shapes["embeddings.token_embedding.weight"]
    if vocabulary != END + 1:
        raise ModelError(f"the text encoder knows {vocabulary:,} tokens, not CLIP's {END + 1:,}")
    return [
        [Token(vector, span.weight) for vector in _embedding(find(span.text), encoder.name, width, family)]
        if span.is_embedding
        else [Token(token, span.weight) for token in token_ids(span.text)]
        for span in prompt.parse(text)
    ]


def _windows(spans: Iterable[Window]) -> list[Window]:
    windows: list[Window] = [[]]
    for span in spans:
        if len(span) < SHORTEST_CUT_SPAN and len(windows[-1]) + len(span) > ROOM:
            windows.append([])
        for token in span:
            if len(windows[-1]) == ROOM:
                windows.append([])
            windows[-1].append(token)
    return windows


def _encoded(module: Any, encoder: TextEncoder, windows: list[Window], layer: int) -> tuple[Tensor, Tensor | None]:
    """The context, and the first window's pooled summary if the family uses one."""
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
        last = module.final_layer_norm(_through(blocks[depth:], states[:1]))
        pooled = module.text_projection(last[:, len(windows[0]) + 1]).cpu()
    states = (module.final_layer_norm(states) if encoder.is_normalised else states).cpu()
    if is_weighted:  # a weight scales a token's distance from the empty prompt
        states = states[-1].lerp(states[:-1], torch.tensor([[[token.weight] for token in row] for row in framed[:-1]]))
    return states, pooled


def _vectors(module: Any, windows: list[Window]) -> Tensor:
    tables = module.embeddings
    device = tables.token_embedding.weight.device
    ids = [[token.content if isinstance(token.content, int) else 0 for token in window] for window in windows]
    vectors = tables.token_embedding(torch.tensor(ids, device=device))
    for row, window in enumerate(windows):
        for column, token in enumerate(window):
            if isinstance(token.content, Tensor):
                vectors[row, column] = token.content
    return vectors + tables.position_embedding(torch.arange(WINDOW, device=device))


def _through(blocks: Iterable[Any], states: Tensor) -> Tensor:
    causal_mask = torch.full((1, 1, WINDOW, WINDOW), -torch.inf, device=states.device).triu(1)
    for block in blocks:
        states = block(states, causal_mask)
    return states


def _embedding(path: Path, encoder: str, width: int, family: str) -> Tensor:
    """The learned vectors of a textual-inversion file, whichever trainer wrote it."""
    file = WeightsFile.at(path)
    shapes = read_shapes(file)
    keys = [key for key in shapes if key == encoder or key.startswith(("emb_params", "string_to_param."))]
    keys = keys or (["clip_g"] if "clip_g" in shapes else list(shapes))
    if len(keys) != 1:
        raise wrong_kind(file, "a textual-inversion embedding")
    if (found := shapes[keys[0]][-1:]) != (width,):
        made_for = next(
            (other.name for other in FAMILIES.values() if (other.context_width,) == found), "another family"
        )
        raise ModelError(f"{path.name} is an embedding for {'SDXL' if 'clip_g' in shapes else made_for}, not {family}")
    return read_tensors(file, keys)[keys[0]].reshape(-1, width)
