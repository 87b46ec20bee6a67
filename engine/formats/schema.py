"""The JSON Schema of our workflow file, down to each node type's inputs."""

import math
from typing import Any, get_args

from latentloom.engine.formats.comfy_editor.document import CONTROLS
from latentloom.engine.formats.native import VERSION, VERSION_KEY
from latentloom.engine.formats.nesting import NESTED
from latentloom.engine.graph import Mode
from latentloom.engine.inputs import Choice, Flag, Int, Kind, Number, Socket
from latentloom.engine.node import REQUIRED, Input, NodeType, Registry

Schema = dict[str, Any]
TEXT, NUMBER, FLAG = ({"type": name} for name in ("string", "number", "boolean"))
LINK = {"$ref": "#/$defs/link"}


def schema(registry: Registry) -> Schema:
    frame = dict.fromkeys(("x", "y", "width", "height"), NUMBER) | {"color": TEXT}
    layout = {
        "nodes": _each(_open(frame | {"collapsed": FLAG, "seeds": _each({"enum": list(CONTROLS)})})),
        "groups": _list(_open(frame | {"title": TEXT})),
        "notes": _list(_open(frame | {"title": TEXT, "text": TEXT})),
    }
    sockets = _list(_open({"name": TEXT, "type": TEXT}) | {"required": ["name", "type"]})
    node = {
        "type": {"anyOf": [{"enum": [*registry, NESTED]}, TEXT]},
        "title": TEXT,
        "inputs": {"type": "object"},
        "mode": {"enum": list(get_args(Mode))},
        "choices": FLAG,
        "workflow": {"type": ["string", "object"]},
        "foreign": _open({"inputs": sockets, "outputs": sockets}),
    }
    top = {
        "$schema": TEXT,
        VERSION_KEY: {"const": VERSION},
        "description": TEXT,
        "inputs": _each({"anyOf": [TEXT, _list(TEXT) | {"minItems": 1}]}),
        "outputs": _each({"anyOf": [TEXT, LINK]}),
        "nodes": _each(_closed(node, "type") | {"allOf": [*map(_rule, dict.fromkeys(registry.values()))]}),
        "layout": _open(layout),
    }
    link = _closed({"from": TEXT, "output": {"type": ["string", "integer"]}, "otherwise": {}}, "from")
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Latentloom workflow"}
    return heading | _closed(top, VERSION_KEY, "nodes") | {"$defs": {"link": link}}


def _rule(node_type: NodeType) -> Schema:
    """No input is required here, since a named input may bring it."""
    inputs = _closed({name: _input(declared) for name, declared in node_type.inputs.items()})
    return {
        "if": {"properties": {"type": {"enum": [node_type.name, *node_type.aliases]}}},
        "then": {"description": node_type.description, "properties": {"inputs": inputs}},
    }


def _input(declared: Input) -> Schema:
    forms = [
        *_values(declared.kind),
        *[LINK] * bool(declared.kind.socket),
        *[{"type": "null"}] * (declared.default is None),
    ]
    default = {} if declared.default in (REQUIRED, None) else {"default": declared.default}
    return (forms[0] if len(forms) == 1 else {"anyOf": forms}) | default


def _values(kind: Kind) -> list[Schema]:
    match kind:
        case Socket():
            return []
        case Number():
            bounds = {key: n for key, n in (("minimum", kind.min), ("maximum", kind.max)) if abs(n) < math.inf}
            number, pattern = ("integer", "^-?[0-9]+$") if isinstance(kind, Int) else ("number", "^[-+0-9.eE]+$")
            return [{"type": number, **bounds}, TEXT | {"pattern": pattern}]
        case Choice():
            return [{"enum": list(kind.options)}]
    return [FLAG if isinstance(kind, Flag) else TEXT]


def _open(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def _closed(properties: Schema, *required: str) -> Schema:
    return _open(properties) | {"additionalProperties": False} | ({"required": list(required)} if required else {})


def _each(member: Schema) -> Schema:
    return {"type": "object", "additionalProperties": member}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}
