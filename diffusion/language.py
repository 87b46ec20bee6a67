"""Encoding prompts with the language models that the flow families use: T5 and Qwen3."""

import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from latentloom.diffusion import prompt
from latentloom.diffusion.families.family import TextEncoder
from latentloom.diffusion.header import read_shapes
from latentloom.diffusion.values import ModelError, WeightsFile
from latentloom.diffusion.weights import read_tensors

MOST_TOKENS = 4096  # attention takes memory by the square of the length
T5_END, T5_PADDING = 1, 0
QWEN_PADDING = "<|endoftext|>"


@lru_cache(maxsize=4)
def tokenizer_in(file: WeightsFile) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(file.path))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"{file.path} is not a tokenizer, or is damaged ({error}); download it again") from None
    tokenizer.no_padding()  # a diffusers folder's may have either set
    tokenizer.no_truncation()
    return tokenizer


def t5_states(
    module: Any, encoder: TextEncoder, tokenizer: Tokenizer, text: str | None, layer: int, find: Callable[[str], Path]
) -> Tensor:
    """Padding is attended to like words, as in training. With None for the text there is only the end token."""
    pieces, weights = [], []
    for span in prompt.parse(text or ""):
        if not span.is_embedding:
            pieces.append(_vectors(module.shared, tokenizer.encode(span.text, add_special_tokens=False).ids))
        elif encoder.name in read_shapes(file := WeightsFile.at(find(span.text))):
            pieces.append(read_tensors(file, [encoder.name])[encoder.name].to(_vectors(module.shared, [])))
        else:  # the embedding is for the CLIP encoders alone
            continue
        weights += [span.weight] * len(pieces[-1])
        _checked(len(weights))  # before any more embeddings are read
    length = _checked(max(len(weights) + 1, 0 if text is None else encoder.least_tokens))
    empty = _vectors(module.shared, [T5_END] + [T5_PADDING] * (length - 1))
    vectors = torch.cat([*pieces, empty])[:length]
    is_weighted = any(weight != 1 for weight in weights)
    batch = torch.stack([vectors, empty] if is_weighted else [vectors])
    output = module.encoder(inputs_embeds=batch, output_hidden_states=layer < -1)
    states = output.last_hidden_state
    if -len(module.encoder.block) <= layer < -1:
        states = module.encoder.final_layer_norm(output.hidden_states[layer])
    if not is_weighted:
        return states
    shares = states.new_tensor(weights + [1] * (length - len(weights)))[:, None]
    return states[1:].lerp(states[:1], shares)  # as with CLIP, a weight scales the distance from the empty prompt


def qwen_states(module: Any, encoder: TextEncoder, tokenizer: Tokenizer, text: str) -> Tensor:
    """The outputs of some of its layers, side by side. It reads brackets as language, not as weights."""
    if prompt.EMBEDDING.search(text):
        raise ModelError("Qwen takes no embeddings; remove embedding: from the prompt")
    ids = tokenizer.encode(encoder.template.format(re.sub(r"\\([()])", r"\1", text)), add_special_tokens=False).ids
    length = _checked(max(len(ids), encoder.least_tokens))
    depths = [depth if depth > 0 else len(module.layers) + 1 + depth for depth in encoder.depths]
    if max(depths) > len(module.layers):
        raise ModelError(f"the text encoder has {len(module.layers)} layers, and {max(depths)} are needed")
    states = _vectors(module.embed_tokens, ids + tokenizer.encode(QWEN_PADDING).ids[:1] * (length - len(ids)))[None]
    places = torch.arange(length, device=states.device)
    visible = ((places <= places[:, None]) & (places < len(ids)))[None, None]
    turns, kept = module.rotary_emb(states, places[None]), []
    for depth, block in enumerate(module.layers[: max(depths)], 1):
        states = block(states, attention_mask=visible, position_embeddings=turns)
        kept += [states] * depths.count(depth)
    return torch.cat(kept, -1)


def _vectors(table: Any, ids: list[int]) -> Tensor:
    if max(ids, default=0) >= len(table.weight):
        raise ModelError("the tokenizer does not belong to the text encoder: it has other tokens")
    return table(torch.tensor(ids, dtype=torch.long, device=table.weight.device))


def _checked(length: int) -> int:
    if length > MOST_TOKENS:
        raise ValueError(f"the prompt is over the limit of {MOST_TOKENS:,} tokens for this text encoder")
    return length
