"""ComfyUI's API format: {id: {"class_type": ..., "inputs": {name: value or [id, output index]}}}."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from latentloom.engine import limits
from latentloom.engine.errors import Problem, nearest
from latentloom.engine.formats.shared import field, read_nodes
from latentloom.engine.graph import Graph, Link, Node
from latentloom.engine.modes import active_only, output_index
from latentloom.engine.node import REQUIRED, NodeType, Registry
from latentloom.engine.templates import filled_in
from latentloom.engine.validation import Program


def read(document: Mapping[str, Any], registry: Registry) -> Graph:
    notices: list[Problem] = []

    def read_node(node_id: str, entry: Mapping[str, Any]) -> Node:
        name = field(entry, "class_type", str)
        inputs = {key: _value(value) for key, value in field(entry, "inputs", Mapping, {}).items()}
        declared = registry[name].inputs if name in registry else inputs
        # ComfyUI's editor leaves buttons and previews among the inputs. A misspelt input stays, for validation to name.
        for key in [key for key in inputs if key not in declared]:
            if len(notices) < limits.NODES and not nearest(key, declared.keys() - inputs.keys()):
                del inputs[key]
                notices.append(Problem("unknown_input", "the node has no such input; left out", node_id, name, key))
        title = meta.get("title") if isinstance(meta := entry.get("_meta"), Mapping) else None
        return Node(name, inputs, title if isinstance(title, str) else None)

    nodes = read_nodes(document, read_node)
    return Graph(nodes, notices=tuple(notices[: limits.PROBLEMS_REPORTED]))


def _value(value: object) -> object:
    match value:
        case [str() | int() as node, int() as output]:
            return Link(str(node), output)
        case [str() as node, float() as output] if output.is_integer():
            return Link(node, int(output))
        case {"__value__": wrapped}:
            return wrapped
    return value


def write(program: Program) -> dict[str, Any]:
    """The nodes that run, with their values as they were understood."""
    document = {}
    for step in program.steps.values():
        node = program.graph.nodes[step.id]
        # A file goes by the name that the workflow gave it, not by its path on this machine.
        values = {name: value for name, value in step.literals.items() if isinstance(value, str | int | float)}
        given = {name: value.otherwise if isinstance(value, Link) else value for name, value in node.inputs.items()}
        document[step.id] = _write_node(replace(node, inputs={**given, **values, **step.links}), step.type)
    return document


def write_unchecked(graph: Graph, registry: Registry) -> dict[str, Any]:
    """Every active node, whether or not its type is known and its files are here."""
    graph = active_only(filled_in(graph, registry), registry)

    def value(given: object) -> object:
        if not isinstance(given, Link):
            return {"__value__": given} if isinstance(given, list) else given  # or it might pass for a link
        index = output_index(graph.nodes[given.node], given.output, registry) if given.node in graph.nodes else None
        return given.node, given.output if index is None else index

    return {
        key: _write_node(
            replace(node, inputs={name: value(one) for name, one in node.inputs.items()}), registry.get(node.type)
        )
        for key, node in graph.nodes.items()
    }


def _write_node(node: Node, node_type: NodeType | None) -> dict[str, Any]:
    """With every default spelt out, since ComfyUI fills in none."""
    defaults = {name: declared.default for name, declared in node_type.inputs.items()} if node_type else {}
    inputs = {
        name: value
        for name, value in {**defaults, **node.inputs}.items()
        if value is not None and value is not REQUIRED
    }
    written = {"class_type": node_type.name if node_type else node.type, "inputs": inputs}
    return written | ({"_meta": {"title": node.title}} if node.title else {})
