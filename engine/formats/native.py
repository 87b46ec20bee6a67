"""Our own workflow file, described in docs/workflows.md."""

import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

from latentloom.engine import limits
from latentloom.engine.errors import BadValue, brief, did_you_mean, malformed
from latentloom.engine.expansion import Expansion
from latentloom.engine.formats.nesting import NESTED, inlined
from latentloom.engine.formats.shared import field, read_nodes, spelt
from latentloom.engine.graph import Graph, Link, Mode, Node, Target

VERSION_KEY = "latentloom"
VERSION = 1


def read(document: Mapping[str, Any], read_nested: Callable[[object], Graph]) -> Graph:
    """`read_nested` is given a Workflow node's "workflow": a document, or the name of a file."""
    version = document[VERSION_KEY]
    if version not in (VERSION, str(VERSION)):
        raise malformed(f"the workflow has format version {brief(version)}; this Latentloom reads version {VERSION}")
    try:
        _only(document, VERSION_KEY, "$schema", "description", "inputs", "outputs", "nodes", "layout")
        nodes = read_nodes(entries := field(document, "nodes", Mapping), _read_node)
        inputs = {name: _targets(name, to, nodes) for name, to in field(document, "inputs", Mapping, {}).items()}
        outputs = {name: _output(name, of, nodes) for name, of in field(document, "outputs", Mapping, {}).items()}
        description, layout = field(document, "description", str, ""), field(document, "layout", Mapping, {})
    except BadValue as error:
        raise malformed(f"the workflow {error}") from None
    nested, count, expansion = {}, len(nodes), Expansion()
    for key, entry in entries.items():
        if entry["type"] == NESTED:
            nested[str(key)] = read_nested(entry["workflow"])
            if (count := count + len(nested[str(key)].nodes)) > limits.NODES:
                raise malformed(f"the workflow expands to over the limit of {limits.NODES:,} nodes")
            expansion.add(nested[str(key)])
    return inlined(Graph(nodes, inputs, outputs, description, layout), nested, expansion)


def _only(entry: Mapping[str, Any], *keys: str) -> None:
    for key in entry:
        if key not in keys:
            raise BadValue(f"has the unknown key {brief(key)}{did_you_mean(key, keys)}")


def _read_node(node_id: str, entry: Mapping[str, Any]) -> Node:
    kind, mode = field(entry, "type", str), field(entry, "mode", str, None)
    _only(entry, "type", "title", "inputs", "mode", "choices", "foreign", *["workflow"] * (kind == NESTED))
    if kind == NESTED and not isinstance(entry.get("workflow"), str | Mapping):
        raise BadValue('needs a "workflow": the name of a file, or a workflow itself')
    if mode not in (None, *get_args(Mode)):
        raise BadValue(f"has the mode {brief(mode)}; the modes are {' and '.join(get_args(Mode))}")
    inputs = {name: read_value(name, value) for name, value in field(entry, "inputs", Mapping, {}).items()}
    return Node(
        kind, inputs, field(entry, "title", str, None), mode, field(entry, "choices", bool, False), _foreign(entry)
    )


def _foreign(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    foreign = field(entry, "foreign", Mapping, {})
    for slot in (slot for side in ("inputs", "outputs") for slot in field(foreign, side, list, [])):
        if not (isinstance(slot, Mapping) and isinstance(slot.get("name"), str) and isinstance(slot.get("type"), str)):
            raise BadValue('has a foreign socket that is not of the form {"name": NAME, "type": TYPE}')
    return foreign


def read_value(name: str, value: object) -> object:
    if not isinstance(value, Mapping) or "from" not in value:
        return value["value"] if isinstance(value, Mapping) and value.keys() == {"value"} else value
    match {"output": 0, "otherwise": None, **value}:
        case {"from": str() as node, "output": output, "otherwise": otherwise, **rest} if not rest:
            if re.fullmatch(r"-?[0-9]{1,9}", index := spelt(output)):
                return Link(node, int(index), otherwise)
            if isinstance(output, str | int):
                return Link(node, output, otherwise)
    raise BadValue(f'has a link in {name} that is not of the form {{"from": NODE, "output": NAME}}')


def _targets(name: str, to: object, nodes: Mapping[str, Node]) -> tuple[Target, ...]:
    texts: list[Any] = to if isinstance(to, list) and to else [to]
    for text in texts:
        if not isinstance(text, str) or Target.parse(text, nodes).node not in nodes:
            raise BadValue(f"sends its input {name} to {brief(text)}, which is not NODE.INPUT for any of its nodes")
    return tuple(Target.parse(text, nodes) for text in texts)


def _output(name: str, of: object, nodes: Mapping[str, Node]) -> str | Link:
    source = read_value(name, of)
    if not isinstance(source, str | Link) or (source if isinstance(source, str) else source.node) not in nodes:
        raise BadValue(f"takes its output {name} from {brief(of)}, which is none of its nodes")
    return source


def write(graph: Graph) -> dict[str, Any]:
    inputs = {name: [*map(str, to)] if len(to) > 1 else str(to[0]) for name, to in graph.inputs.items()}
    outputs = {name: _write_value(of) for name, of in graph.outputs.items()}
    before = {"description": graph.description, "inputs": inputs, "outputs": outputs}
    nodes = {node_id: _write_node(node) for node_id, node in graph.nodes.items()}
    return {VERSION_KEY: VERSION, **_present(before), "nodes": nodes, **_present({"layout": graph.layout})}


def _write_node(node: Node) -> dict[str, Any]:
    inputs = {name: _write_value(value) for name, value in node.inputs.items()}
    rest = {"title": node.title, "mode": node.mode, "choices": node.has_choices, "inputs": inputs}
    return {"type": node.type, **_present(rest | {"foreign": node.foreign})}


def _write_value(value: object) -> object:
    if isinstance(value, Link):
        otherwise = {} if value.otherwise is None else {"otherwise": value.otherwise}
        return {"from": value.node, **_present({"output": value.output}), **otherwise}
    return {"value": value} if isinstance(value, Mapping) else value


def _present(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}
