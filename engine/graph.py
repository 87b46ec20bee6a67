"""A workflow as read from any file: nodes, their values and their links."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

from latentloom.engine import limits
from latentloom.engine.errors import InvalidWorkflow, Problem, brief, did_you_mean
from latentloom.engine.expansion import Expansion

LONGEST_TARGET = 1000
MOST_LISTED = 40
Mode = Literal["muted", "bypassed"]


@dataclass(frozen=True)
class Link:
    node: str
    output: int | str = 0
    otherwise: object = field(default=None, compare=False)  # the input's value while its source is muted


@dataclass(frozen=True)
class Node:
    type: str
    inputs: Mapping[str, object] = field(default_factory=dict)
    title: str | None = None
    mode: Mode | None = None
    has_choices: bool = False  # {a|b} in its prompts is a choice, as in ComfyUI's editor
    foreign: Mapping[str, Any] = field(default_factory=dict)  # what the file says about a type that is unknown here

    @property
    def links(self) -> dict[str, Link]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Link)}

    @property
    def sources(self) -> list[str]:
        return [value.node for value in self.inputs.values() if isinstance(value, Link)]

    def with_inputs(self, inputs: Mapping[str, object]) -> "Node":
        return replace(self, inputs={**self.inputs, **inputs})


class Target(NamedTuple):
    node: str
    input: str

    @classmethod
    def parse(cls, text: str, ids: Container[str]) -> "Target":
        """Either half may hold dots, so the cut is after the longest id that fits, or else at the first dot."""
        cuts = [index for index, letter in enumerate(text[:LONGEST_TARGET]) if letter == "."]
        cut = max((index for index in cuts if text[:index] in ids), default=cuts[0] if cuts else None)
        return cls("", text) if cut is None else cls(text[:cut], text[cut + 1 :])

    def __str__(self) -> str:
        return f"{self.node}.{self.input}"


@dataclass(frozen=True)
class Graph:
    nodes: Mapping[str, Node]
    inputs: Mapping[str, tuple[Target, ...]] = field(default_factory=dict)
    outputs: Mapping[str, str | Link] = field(default_factory=dict)  # an output node's id, or any node's result
    description: str = ""
    layout: Mapping[str, Any] = field(default_factory=dict)
    # What was left out of the file or changed, for the user to hear about.
    notices: tuple[Problem, ...] = ()
    supplied: Mapping[str, tuple[Target, ...]] = field(default_factory=dict, compare=False)  # by `with_values`

    def with_values(self, values: Mapping[str, object]) -> "Graph":
        """A copy with inputs set, each given by its name in the workflow or as NODE.INPUT."""
        supplied = {name: self.targets(name) for name in values}
        if unknown := [name for name, targets in supplied.items() if not targets][: limits.PROBLEMS_REPORTED]:
            raise InvalidWorkflow(*(Problem("unknown_input", self.why_unknown(name)) for name in unknown))
        changes: dict[str, dict[str, object]] = {}
        expansion = Expansion()
        for name, value in values.items():
            expansion.add(value, times=len(supplied[name]))
            for target in supplied[name]:
                changes.setdefault(target.node, {})[target.input] = value
        changed = {key: self.nodes[key].with_inputs(inputs) for key, inputs in changes.items()}
        return replace(self, nodes={**self.nodes, **changed}, supplied={**self.supplied, **supplied})

    def targets(self, name: str) -> tuple[Target, ...]:
        """The inputs that a name stands for; none, if it is unknown or ambiguous."""
        if named := self.inputs.get(name) or self.inputs.get(name.lower()):  # a table's heading may be in capitals
            return named
        target = Target.parse(name, self.nodes)
        matches = self._called(target.node)
        return (Target(matches[0], target.input),) if len(matches) == 1 else ()

    def why_unknown(self, name: str) -> str:
        if not (node := Target.parse(name, self.nodes).node):
            offer = f"its inputs are {_listed(self.inputs, ', ')}" if self.inputs else "use NODE.INPUT"
            reason = f"the workflow has no input of that name ({offer}){did_you_mean(name, self.inputs)}"
        elif matches := self._called(node):
            reason = f"{brief(node)} could be node {_listed(matches, ' or ')}; use its id"
        else:
            reason = f"there is no node {brief(node)}{did_you_mean(node, self.nodes)}"
        return f"cannot set {name:.{LONGEST_TARGET}}: {reason}"

    def _called(self, name: str) -> list[str]:
        if not name:
            return []
        return [name] if name in self.nodes else self._by_title_or_type.get(name, [])

    @cached_property
    def _by_title_or_type(self) -> dict[str | None, list[str]]:
        """A muted or bypassed node counts only where no active one has its name."""
        active: dict[str | None, list[str]] = {}
        idle: dict[str | None, list[str]] = {}
        for key, node in self.nodes.items():
            for name in {node.title, node.type}:
                (idle if node.mode else active).setdefault(name, []).append(key)
        return idle | active


def _listed(names: Collection[str], separator: str) -> str:
    return separator.join([*islice(names, MOST_LISTED), *["..."] * (len(names) > MOST_LISTED)])


def sources_first(
    roots: Iterable[str],
    sources: Callable[[str], Iterable[str]],
    on_cycle: Callable[[list[str]], None] | None = None,
) -> Iterator[str]:
    """Each node that the roots need, once, after its sources.

    Depth first, so that one branch is finished and its values can go before the next begins.
    """
    finished: set[str] = set()
    for root in roots:
        path = {} if root in finished else {root: iter(sources(root))}
        while path:
            current = next(reversed(path))
            source = next(path[current], None)
            if source is None:
                finished.add(path.popitem()[0])
                yield current
            elif source in path:
                if on_cycle:
                    trail = list(path)
                    on_cycle(trail[trail.index(source) :])
            elif source not in finished:
                path[source] = iter(sources(source))
