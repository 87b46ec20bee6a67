"""What the formats have in common: an object of nodes by id, and the words for its faults."""

from collections.abc import Callable, Mapping
from typing import Any

from latentloom.engine import limits
from latentloom.engine.errors import BadValue, InvalidWorkflow, Problem, malformed
from latentloom.engine.graph import Node

NOUNS = {str: "text", bool: "true or false", list: "a list", Mapping: "a JSON object"}


def read_nodes(entries: Mapping[Any, Any], read_node: Callable[[str, Mapping[str, Any]], Node]) -> dict[str, Node]:
    if len(entries) > limits.NODES:
        raise malformed(f"the workflow has {len(entries):,} nodes; the limit is {limits.NODES:,}")
    nodes, problems = {}, []
    for node_id, entry in entries.items():
        try:
            if not isinstance(entry, Mapping):
                raise BadValue("is not a JSON object")
            nodes[str(node_id)] = read_node(str(node_id), entry)
        except BadValue as error:
            problems.append(Problem("invalid_prompt", str(error), str(node_id)))
    if problems:
        raise InvalidWorkflow(*problems[: limits.PROBLEMS_REPORTED])
    return nodes


def spelt(number: object) -> str:
    """An id or a code, the same whether a tool wrote it as 6, 6.0 or "6"."""
    return str(number).removesuffix(".0")


def damaged(what: str, error: Exception) -> InvalidWorkflow:
    """For a part of a file that is read without a check of each field."""
    return malformed(f"{what} is damaged ({f'it lacks {error}' if isinstance(error, KeyError) else error!s:.200})")


def field(entry: Mapping[str, Any], key: str, kind: type, default: Any = ...) -> Any:
    if key not in entry:
        if default is ...:
            raise BadValue(f'has no "{key}"')
        return default
    if not isinstance(entry[key], kind):
        raise BadValue(f'has a "{key}" that is not {NOUNS[kind]}')
    return entry[key]
