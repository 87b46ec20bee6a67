"""Workflow files in our format and in that of ComfyUI's editor."""

import json

from helpers import ROOT

from latentloom.engine import formats
from latentloom.engine.formats import strict_json
from latentloom.nodes import BUILT_IN


def sheet(*boxes, **more):
    """From (id, type, values, {input: (type, source id, slot)}, extra keys)."""
    nodes, links = [], []
    for box_id, kind, values, wires, *extra in boxes:
        inputs = []
        for name, (socket, source, slot) in wires.items():
            links.append([len(links), source, slot, box_id, len(inputs), socket])
            widget = {"widget": {"name": name}} if socket in ("INT", "STRING") else {}
            inputs.append({"name": name, "type": socket, "link": len(links) - 1, **widget})
        nodes.append({"id": box_id, "type": kind, "widgets_values": values, "inputs": inputs, **dict(*extra)})
    return {"nodes": nodes, "links": links, **more}


def subgraph(name, box):
    raw = sheet(box, id=name, inputs=[{"name": "image", "type": "IMAGE"}, {"name": "width", "type": "INT"}])
    raw["links"].append({"id": 99, "origin_id": box[0], "origin_slot": 0, "target_id": -20, "target_slot": 0})
    return raw


def converted(document, *targets):
    for to in targets:
        document = json.loads(strict_json.standard(formats.write(formats.read(document, BUILT_IN), BUILT_IN, to)))
    return document


def native(nodes, **more):
    return {"latentloom": 1, "nodes": nodes, **more}


def template(name):
    return json.loads((ROOT / "workflows" / f"{name}.json").read_bytes())


def with_nodes(workflow, **nodes):
    def value(given):
        return {"from": given[0], "output": given[1]} if isinstance(given, tuple) else given

    for name, (kind, inputs) in nodes.items():
        entry = workflow["nodes"].setdefault(name, {"type": kind, "inputs": {}})
        entry["inputs"] |= {key: value(given) for key, given in inputs.items()}
    return workflow
