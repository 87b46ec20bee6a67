"""A workflow as read from any file: nodes, their values and their links."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from latentloom.engine.errors import InvalidWorkflow, Problem, did_you_mean

LONGEST_TARGET = 1000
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
        nodes, problems = dict(self.nodes), []
        for name, value in values.items():
            try:
                for node, input_name in self.targets(name):
                    nodes[node] = replace(nodes[node], inputs={**nodes[node].inputs, input_name: value})
            except LookupError as error:
                problems.append(Problem("unknown_input", f"cannot set {name}: {error}"))
        if problems:
            raise InvalidWorkflow(*problems)
        return replace(self, nodes=nodes, supplied={**self.supplied, **{name: self.targets(name) for name in values}})

    def targets(self, name: str) -> tuple[Target, ...]:
        # A spreadsheet's heading may be in capitals.
        return self.inputs.get(name) or self.inputs.get(name.lower()) or (self._target(name),)

    def _target(self, name: str) -> Target:
        target = Target.parse(name, self.nodes)
        if not target.node:
            offer = f"its inputs are {', '.join(self.inputs)}" if self.inputs else "use NODE.INPUT"
            raise LookupError(f"the workflow has no input of that name ({offer}){did_you_mean(name, self.inputs)}")
        if target.node in self.nodes:
            return target
        matches = [node_id for node_id, node in self.nodes.items() if target.node in (node.title, node.type)]
        if not matches:
            raise LookupError(f"there is no node {target.node!r}{did_you_mean(target.node, self.nodes)}")
        matches = [node_id for node_id in matches if not self.nodes[node_id].mode] or matches
        if len(matches) > 1:
            raise LookupError(f"{target.node!r} could be node {' or '.join(matches)}; use its id")
        return Target(matches[0], target.input)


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
