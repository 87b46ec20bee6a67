"""A prompt as windows of tokens, one list of them for each of a family's text encoders."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from latentloom.diffusion.families import FAMILIES, encoders_of
from latentloom.diffusion.header import read_shapes, wrong_kind
from latentloom.diffusion.layouts import layout_of
from latentloom.diffusion.prompt import Span
from latentloom.diffusion.tokenizer import END, token_ids
from latentloom.diffusion.values import Clip, ModelError, WeightsFile
from latentloom.diffusion.weights import read_tensors

WINDOW = 77
ROOM = WINDOW - 2
# A shorter span moves whole to the next window rather than being cut.
SHORTEST_CUT_SPAN = 8
MOST_TOKENS = 100_000


class Token(NamedTuple):
    content: int | Tensor  # an id, or a learned vector
    weight: float = 1.0


Window = list[Token]
Tokenized = list[list[Window]]


def tokenized(
    clip: Clip,
    spans_for: Callable[[str], Sequence[Span]],
    find_embedding: Callable[[str], Path] = Path,
    new_words: Mapping[str, Mapping[str, Tensor]] | None = None,
) -> Tokenized:
    """`spans_for` takes an encoder's name. `new_words` has the vectors, by encoder, of words that are being learnt."""
    prompts = []
    for encoder, network in encoders_of(clip):
        if network.kind != "clip":
            raise ModelError(f"{clip.family} cannot be trained: only SD 1.x, 2.x and XL can")
        vocabulary, width = layout_of(network).shapes["embeddings.token_embedding.weight"]
        if vocabulary != END + 1:
            raise ModelError(f"the text encoder knows {vocabulary:,} tokens, not CLIP's {END + 1:,}")
        words = {word: _embedding(file, encoder.name, width, clip.family) for word, file in clip.words}
        words |= {word: vectors[encoder.name] for word, vectors in (new_words or {}).items()}
        pieces: list[Window] = []
        length = 0
        for span in spans_for(encoder.name):
            contents = (
                _embedding(WeightsFile.at(find_embedding(span.text)), encoder.name, width, clip.family)
                if span.is_embedding
                else _contents(span.text, words)
            )
            if (length := length + len(contents)) > MOST_TOKENS:
                raise ValueError(f"the prompt has more than the limit of {MOST_TOKENS:,} tokens")
            pieces.append([Token(content, span.weight) for content in contents])
        prompts.append(_windows(pieces))
    return [windows + [[]] * (max(map(len, prompts)) - len(windows)) for windows in prompts]


def word_pattern(words: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)({'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})(?!\w)")


def _contents(text: str, words: Mapping[str, Tensor]) -> list[int | Tensor]:
    pieces = word_pattern(words).split(text.lower()) if words else [text]
    return [one for index, piece in enumerate(pieces) for one in (words[piece] if index % 2 else token_ids(piece))]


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


def _embedding(file: WeightsFile, encoder: str, width: int, family: str) -> Tensor:
    """The learned vectors of a textual-inversion file, whichever trainer wrote it."""
    shapes = read_shapes(file)
    keys = [key for key in shapes if key == encoder or key.startswith(("emb_params", "string_to_param."))]
    keys = keys or (["clip_g"] if "clip_g" in shapes else list(shapes))
    if len(keys) != 1 or 0 in shapes[keys[0]]:
        raise wrong_kind(file, "a textual-inversion embedding")
    if (found := shapes[keys[0]][-1:]) != (width,):
        others = (other.name for other in FAMILIES.values() if (other.context_width,) == found)
        made_for = "SDXL" if "clip_g" in shapes else next(others, "another family")
        raise ModelError(f"{file.path.name} is an embedding for {made_for}, not {family}")
    return read_tensors(file, keys)[keys[0]].reshape(-1, width)
