"""Our own workflow file, described in docs/workflows.md."""

from collections.abc import Mapping
from typing import Any

from latentloom.engine.errors import BadValue, brief, did_you_mean, malformed
from latentloom.engine.formats.shared import field, read_nodes
from latentloom.engine.graph import Graph, Link, Node, Target

VERSION_KEY = "latentloom"
VERSION = 1


def read(document: Mapping[str, Any]) -> Graph:
    version = document[VERSION_KEY]
    if version != VERSION:
        raise malformed(f"the workflow has format version {brief(version)}; this Latentloom reads version {VERSION}")
    try:
        _only(document, VERSION_KEY, "$schema", "description", "inputs", "nodes", "layout")
        nodes = read_nodes(field(document, "nodes", Mapping), _read_node)
        inputs = {name: _targets(name, to, nodes) for name, to in field(document, "inputs", Mapping, {}).items()}
        return Graph(nodes, inputs, field(document, "description", str, ""), field(document, "layout", Mapping, {}))
    except BadValue as error:
        raise malformed(f"the workflow {error}") from None


def _only(entry: Mapping[str, Any], *keys: str) -> None:
    for key in entry:
        if key not in keys:
            raise BadValue(f"has the unknown key {brief(key)}{did_you_mean(key, keys)}")


def _read_node(node_id: str, entry: Mapping[str, Any]) -> Node:
    _only(entry, "type", "title", "inputs")
    inputs = {name: _value(name, value) for name, value in field(entry, "inputs", Mapping, {}).items()}
    return Node(field(entry, "type", str), inputs, field(entry, "title", str, None))


def _value(name: str, value: object) -> object:
    if not isinstance(value, Mapping) or "from" not in value:
        return value
    match {"output": 0, **value}:
        case {"from": str() as node, "output": str() | int() as output, **rest} if not rest:
            return Link(node, output)
    raise BadValue(f'has a link in {name} that is not of the form {{"from": NODE, "output": NAME}}')


def _targets(name: str, to: object, nodes: Mapping[str, Node]) -> tuple[Target, ...]:
    texts: list[Any] = to if isinstance(to, list) and to else [to]
    for text in texts:
        if not isinstance(text, str) or Target.parse(text, nodes).node not in nodes:
            raise BadValue(f"sends its input {name} to {brief(text)}, which is not NODE.INPUT for any of its nodes")
    return tuple(Target.parse(text, nodes) for text in texts)


def write(graph: Graph) -> dict[str, Any]:
    inputs = {name: [*map(str, to)] if len(to) > 1 else str(to[0]) for name, to in graph.inputs.items()}
    before = {"description": graph.description, "inputs": inputs}
    nodes = {node_id: _write_node(node) for node_id, node in graph.nodes.items()}
    return {VERSION_KEY: VERSION, **_present(before), "nodes": nodes, **_present({"layout": graph.layout})}


def _write_node(node: Node) -> dict[str, Any]:
    inputs = {name: _write_link(value) if isinstance(value, Link) else value for name, value in node.inputs.items()}
    return {"type": node.type, **_present({"title": node.title, "inputs": inputs})}


def _write_link(link: Link) -> dict[str, Any]:
    return {"from": link.node} if link.output == 0 else {"from": link.node, "output": link.output}


def _present(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}
