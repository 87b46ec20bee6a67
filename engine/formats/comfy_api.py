"""ComfyUI's API format: {id: {"class_type": ..., "inputs": {name: value or [id, output index]}}}."""

from collections.abc import Mapping
from typing import Any

from latentloom.engine import limits
from latentloom.engine.errors import Problem, nearest
from latentloom.engine.formats.shared import field, read_nodes
from latentloom.engine.graph import Graph, Link, Node
from latentloom.engine.node import Registry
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
    return value


def write(program: Program) -> dict[str, Any]:
    """The nodes that run, with every input spelt out, since ComfyUI fills in no defaults."""
    document = {}
    for step in program.steps.values():
        node = program.graph.nodes[step.id]
        # A file goes by the name that the workflow gave it, not by its path on this machine.
        inputs = {
            name: value if isinstance(value, str | int | float) else node.inputs.get(name)
            for name, value in step.literals.items()
            if value is not None
        }
        document[step.id] = {"class_type": step.type.name, "inputs": {**inputs, **step.links}}
        if node.title:
            document[step.id]["_meta"] = {"title": node.title}
    return document
