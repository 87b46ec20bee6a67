"""Prompt syntax: (emphasis), (weight:1.3), escaped brackets and embedding:name, read as ComfyUI reads them."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

EMPHASIS = 1.1
DEEPEST_NESTING = 64
BRACKET = re.compile(r"(?<!\\)[()]")
EMBEDDING = re.compile(r"(?:^|(?<=\s))embedding:\s*([^\s,]+(?:,+[^\s,]+)*)")


class Span(NamedTuple):
    text: str
    weight: float
    is_embedding: bool = False  # then `text` is its name


def parse(prompt: str) -> list[Span]:
    spans = []
    for text, weight in _weighted(prompt, 1.0, depth=0):
        pieces = EMBEDDING.split(re.sub(r"\\([()])", r"\1", text))
        spans += [Span(piece, weight, is_embedding=index % 2 == 1) for index, piece in enumerate(pieces) if piece]
    return spans


def _weighted(text: str, weight: float, depth: int) -> Iterator[tuple[str, float]]:
    if depth > DEEPEST_NESTING:
        raise ValueError(f"the prompt's brackets are nested deeper than the limit of {DEEPEST_NESTING}")
    for part in _outermost_parts(text):
        if not (part.startswith("(") and part.endswith(")") and not part.endswith("\\)")):
            yield part, weight
            continue
        inner, _, number = part[1:-1].rpartition(":")
        if inner and (stated := _number(number)) is not None:
            yield from _weighted(inner, stated, depth + 1)  # a stated weight replaces those around it
        else:
            yield from _weighted(part[1:-1], weight * EMPHASIS, depth + 1)


def _outermost_parts(text: str) -> list[str]:
    """The text cut before and after each outermost pair of brackets. Unpaired ones stay as text."""
    cuts, level = [0], 0
    for bracket in BRACKET.finditer(text):
        opens = bracket[0] == "("
        if level == (0 if opens else 1):
            cuts.append(bracket.start() if opens else bracket.end())
        level += 1 if opens else -1
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True) if start < end]


def _number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
