"""Everything that can go wrong, in words meant for the user."""

import difflib
import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

MOST_CANDIDATES = 200


class LatentloomError(Exception):
    """A mistake or mishap that the user can act on, shown without a traceback."""


class Cancelled(LatentloomError):
    def __init__(self) -> None:
        super().__init__("cancelled")

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


@dataclass(frozen=True)
class Problem:
    """One fault in a workflow. `code` is for programs, and is ComfyUI's wherever it has one."""

    code: str
    message: str
    node: str | None = None
    node_type: str | None = None
    input: str | None = None

    def __str__(self) -> str:
        if self.node is None:
            return self.message
        kind = f" ({self.node_type})" if self.node_type else ""
        place = f", input {self.input}" if self.input else ""
        return f"node {self.node}{kind}{place}: {self.message}"


class InvalidWorkflow(LatentloomError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class BadValue(LatentloomError):
    """A value that an input cannot take. Validation adds the node and the input."""

    def __init__(self, message: str, code: str = "custom_validation_failed") -> None:
        super().__init__(message)
        self.code = code


class NodeFailed(LatentloomError):
    def __init__(self, node: str, node_type: str, cause: Exception) -> None:
        is_worded_for_users = isinstance(cause, LatentloomError | ValueError | OSError)
        reason = str(cause) if is_worded_for_users else f"{type(cause).__name__}: {cause}"
        super().__init__(str(Problem("failed", reason, node, node_type)))
        self.node, self.node_type, self.cause = node, node_type, cause

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, Exception]]:
        """Or it could not come back from a caller's pool of processes."""
        return type(self), (self.node, self.node_type, self.cause)


def malformed(message: str) -> InvalidWorkflow:
    return InvalidWorkflow(Problem("invalid_prompt", message))


def nearest(name: str, known: Iterable[str]) -> list[str]:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    name, candidates = name[:200].lower(), list(by_lower_case)
    if len(candidates) > MOST_CANDIDATES:  # difflib is slow, so a cheap likeness goes first
        pairs = set(pairwise(name))
        candidates = heapq.nlargest(MOST_CANDIDATES, candidates, key=lambda one: len(pairs.intersection(pairwise(one))))
    return [by_lower_case[match] for match in difflib.get_close_matches(name, candidates, cutoff=0.7)]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    return offering(nearest(name, known))


def offering(matches: list[str]) -> str:
    return f"; did you mean {' or '.join(map(repr, matches))}?" if matches else ""


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."
