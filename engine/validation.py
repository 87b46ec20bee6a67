"""Check a whole graph before any of it runs, and report every fault together."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from latentloom.engine import limits
from latentloom.engine.errors import BadValue, InvalidWorkflow, Problem, brief, did_you_mean
from latentloom.engine.folders import Download, Folders
from latentloom.engine.graph import Graph, Link, Target, sources_first
from latentloom.engine.inputs import Kind
from latentloom.engine.modes import active_only
from latentloom.engine.moved import relocated
from latentloom.engine.node import REQUIRED, NodeType, Registry
from latentloom.engine.templates import filled_in, with_parsed_values


@dataclass(frozen=True)
class Step:
    """A node that is ready to run: its values coerced, its defaults filled in, its links resolved."""

    id: str
    type: NodeType
    literals: Mapping[str, object]
    links: Mapping[str, tuple[str, int]]
    files: Mapping[str, list[Path]]

    @property
    def sources(self) -> list[str]:
        return [source for source, _ in self.links.values()]


@dataclass(frozen=True)
class Program:
    """The steps that a valid graph's outputs need, each after its sources."""

    graph: Graph  # as it was written, with its muted nodes and its {a|b}
    steps: Mapping[str, Step]
    folders: Folders

    @property
    def outputs(self) -> list[str]:
        return [step.id for step in self.steps.values() if step.type.is_output]

    @property
    def downloads(self) -> list[Download]:
        paths = {path for step in self.steps.values() for paths in step.files.values() for path in paths}
        return [download for path, download in self.folders.downloads.items() if path in paths and not path.exists()]


def validate(graph: Graph, registry: Registry, folders: Folders) -> Program:
    graph = relocated(with_parsed_values(graph, registry), registry, folders)
    checker = _Checker(active_only(filled_in(graph, registry), registry), registry, folders)
    with suppress(_EnoughProblems):
        checker.check()
    if checker.problems:
        raise InvalidWorkflow(*checker.problems)
    return Program(
        replace(graph, notices=(*graph.notices, *_without_effect(graph, checker.steps))), checker.steps, folders
    )


def _without_effect(graph: Graph, steps: Mapping[str, Step]) -> Iterator[Problem]:
    for name, targets in graph.supplied.items():
        if not any(target.node in steps for target in targets):
            reason = graph.nodes[targets[0].node].mode or "not needed by any output"
            yield Problem("no_effect", f"setting {name} has no effect: node {targets[0].node} is {reason}", input=name)
    for name in (name for name, of in graph.outputs.items() if isinstance(of, Link)):
        yield Problem("no_effect", f"the output {name} is not saved, so only another workflow can use it")


class _EnoughProblems(Exception):
    pass


class _Checker:
    def __init__(self, graph: Graph, registry: Registry, folders: Folders) -> None:
        self.nodes, self.named, self.registry, self.folders = graph.nodes, graph.inputs, registry, folders
        self.problems: list[Problem] = []
        self.steps: dict[str, Step] = {}

    def check(self) -> None:
        # A node of unknown type may well be an output, so what feeds it is checked too.
        roots = [key for key, node in self.nodes.items() if self.is_output_or_unknown(node.type)]
        if not roots:
            self.problems.append(Problem("prompt_no_outputs", "the workflow has no output node, such as SaveImage"))
        for node_id in sources_first(roots, self.sources, self.report_cycle):
            name = self.nodes[node_id].type
            if name in self.registry:
                self.steps[node_id] = self.step(node_id, self.registry[name])
            else:
                self.report(node_id, "invalid_prompt", f"unknown node type{did_you_mean(name, self.registry)}")

    def is_output_or_unknown(self, name: str) -> bool:
        return name not in self.registry or self.registry[name].is_output

    def sources(self, node_id: str) -> list[str]:
        return [source for source in self.nodes[node_id].sources if source in self.nodes]

    def report(self, node_id: str, code: str, message: str, input_name: str | None = None) -> None:
        self.problems.append(Problem(code, message, node_id, self.nodes[node_id].type, input_name))
        if len(self.problems) == limits.PROBLEMS_REPORTED:
            self.problems.append(Problem("invalid_prompt", f"checking stopped at {len(self.problems)} problems"))
            raise _EnoughProblems

    def report_cycle(self, trail: list[str]) -> None:
        flow = [trail[0], *reversed(trail)]
        shown = flow if len(flow) <= 20 else [*flow[:10], "...", *flow[-10:]]
        self.report(trail[0], "dependency_cycle", f"is part of a cycle: {' -> '.join(shown)}")

    def step(self, node_id: str, node_type: NodeType) -> Step:
        given, problems_before = self.nodes[node_id].inputs, len(self.problems)
        for name in given:
            if name not in node_type.inputs:
                self.report(node_id, "unknown_input", f"no such input{did_you_mean(name, node_type.inputs)}", name)
        literals: dict[str, object] = {}
        links, files = {}, {}
        for name, declared in node_type.inputs.items():
            value, kind = given.get(name, declared.default), declared.kind
            try:
                if value is REQUIRED:
                    raise self.missing(Target(node_id, name), kind)
                if isinstance(value, Link):
                    value = self.origin(Link(value.node, self.output_index(value, kind)))
                if isinstance(value, Link):
                    links[name] = (value.node, int(value.output))
                    paths = kind.files_if_linked(self.folders)
                elif value is None and declared.default is None:
                    literals[name], paths = None, []
                else:
                    literals[name] = kind.coerce(value, self.folders)
                    paths = kind.files(literals[name], self.folders)
                if paths:
                    files[name] = paths
            except BadValue as error:
                self.report(node_id, error.code, str(error), name)
        if node_type.check and len(self.problems) == problems_before:
            try:
                node_type.check(literals)
            except (BadValue, ValueError, OSError) as error:
                self.report(node_id, "custom_validation_failed", str(error))
        return Step(node_id, node_type, literals, links, files)

    def missing(self, target: Target, kind: Kind) -> BadValue:
        advice = (f"; set the workflow's input {name}" for name, targets in self.named.items() if target in targets)
        return BadValue(f"is missing (it takes {kind.describe()}){next(advice, '')}", "required_input_missing")

    def origin(self, link: Link) -> object:
        """What a saving node hands on comes from where it got it, so that its file's name changes no later key."""
        step = self.steps.get(link.node)
        if not step or not (name := step.type.hands_on):
            return link
        return Link(*step.links[name]) if name in step.links else step.literals.get(name, link)

    def output_index(self, link: Link, kind: Kind) -> int:
        if link.node not in self.nodes:
            raise BadValue(f"is linked to node {brief(link.node)}, which does not exist", "bad_linked_input")
        source = self.registry.get(self.nodes[link.node].type)
        if source is None:
            return 0  # reported on the source itself
        origin = f"node {link.node} ({source.name})"
        if (index := source.output_index(link.output)) is None:
            names = ", ".join(output.name.lower() for output in source.outputs)
            offer = f"its outputs are {names}" if names else "it has none"
            raise BadValue(f"is linked to output {brief(link.output)} of {origin}, but {offer}", "bad_linked_input")
        if (socket := source.outputs[index].socket) != kind.socket:
            raise BadValue(
                f"takes {kind.socket or kind.describe()}, but {origin} gives {socket}", "return_type_mismatch"
            )
        return index
