"""Writing ComfyUI's editor JSON. What it has no place for goes under "latentloom" keys, which it keeps."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from latentloom.engine.errors import malformed
from latentloom.engine.formats import native
from latentloom.engine.formats.comfy_editor import layout
from latentloom.engine.formats.comfy_editor.document import ALIAS, BUTTONS, MODES, NOTES, OURS, PRIMITIVE, widgets_of
from latentloom.engine.formats.shared import damaged
from latentloom.engine.graph import Graph, Link, Node, Target
from latentloom.engine.inputs import Choice, Text
from latentloom.engine.modes import input_sockets, output_index
from latentloom.engine.node import REQUIRED, Registry
from latentloom.engine.templates import tokens_in

Drawn = dict[str, Any]
MOST_GUESSED_OUTPUTS = 100_000  # of all the nodes whose types are unknown


def write(graph: Graph, registry: Registry) -> Drawn:
    try:
        return _Writer(graph, registry).document()
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise damaged("the workflow's layout", error) from None


class _Writer:
    def __init__(self, graph: Graph, registry: Registry) -> None:
        self.graph, self.registry = graph, registry
        numbered = {key: int(key) for key in graph.nodes if re.fullmatch(r"0|[1-9][0-9]{0,8}", key)}
        self.numbers = itertools.count(max(numbered.values(), default=0) + 1)
        self.renumbered = {key: next(self.numbers) for key in graph.nodes if key not in numbered}
        self.ids = numbered | self.renumbered
        self.quoted = {target.node for target in tokens_in(graph, registry)}
        self.links: list[list[Any]] = []
        self.primitives: list[Drawn] = []
        self.guessed_outputs = 0

    def document(self) -> Drawn:
        boxes = {key: self.box(key, node) for key, node in self.graph.nodes.items()}
        for key, place in layout.placed(self.graph, {key: _height(box) for key, box in boxes.items()}).items():
            boxes[key] |= layout.drawn(place)
        for key, node in self.graph.nodes.items():
            self.wire(node, boxes[key], boxes)
        nodes = [*boxes.values(), *self.primitives, *map(self.note, self.graph.layout.get("notes", ()))]
        ours = {key: value for key, value in native.write(self.graph).items() if key not in ("nodes", "layout")}
        return {
            "version": 0.4,
            "last_node_id": next(self.numbers) - 1,
            "last_link_id": len(self.links),
            "nodes": [box | {"order": order} for order, box in enumerate(nodes)],
            "links": self.links,
            "groups": [*map(layout.drawn_group, self.graph.layout.get("groups", ()))],
            "config": {},
            "extra": {OURS: ours | {"ids": {str(number): key for key, number in self.renumbered.items()}}},
        }

    def box(self, key: str, node: Node) -> Drawn:
        known = self.registry.get(node.type)
        sockets = input_sockets(node, self.registry)
        values, ours = self.known_values(key, node) if known else _foreign_values(node, sockets)
        widgets = {*widgets_of(node.type, self.registry)} | {
            s["name"] for s in node.foreign.get("inputs", ()) if s.get("widget")
        }
        outputs = (
            [{"name": one.name, "type": one.socket} for one in known.outputs]
            if known
            else node.foreign.get("outputs", ())
        )
        kind = known.name if known else node.type
        return {
            "id": self.ids[key],
            "type": kind,
            **({"title": node.title} if node.title else {}),
            "mode": MODES[node.mode],
            "inputs": [
                {"name": name, "type": socket, "link": None} | ({"widget": {"name": name}} if name in widgets else {})
                for name, socket in sockets.items()
            ],
            "outputs": [{**slot, "links": []} for slot in outputs],
            "properties": {ALIAS: kind, **node.foreign.get("properties", {})}
            | ({ALIAS: key} if key in self.quoted else {})
            | ({OURS: ours} if ours else {}),
            "widgets_values": values,
        }

    def known_values(self, key: str, node: Node) -> tuple[list[object], Drawn]:
        declared, widgets, values = self.registry[node.type].inputs, widgets_of(node.type, self.registry), []
        for name, has_control in widgets.items():
            value, kind = node.inputs.get(name), declared[name].kind
            value = value.otherwise if isinstance(value, Link) else value
            if value is None:
                blank = kind.options[0] if isinstance(kind, Choice) else 0 if kind.socket in ("INT", "FLOAT") else ""
                value = blank if declared[name].default is REQUIRED else declared[name].default
            elif isinstance(kind, Text) and kind.multiline and isinstance(value, str) and not node.has_choices:
                value = _literal(value)
            control = self.graph.layout.get("nodes", {}).get(key, {}).get("seeds", {}).get(name, "fixed")
            values += [value, control] if has_control else [value]
        more = {n: value for n, value in node.inputs.items() if n not in widgets and not isinstance(value, Link)}
        return values + ["image"] * (node.type in BUTTONS), {"inputs": more} if more else {}

    def wire(self, node: Node, box: Drawn, boxes: Mapping[str, Drawn]) -> None:
        for index, slot in enumerate(box["inputs"]):
            value = node.inputs.get(slot["name"])
            if isinstance(value, Link) and value.node in boxes:
                source, output = (
                    boxes[value.node],
                    output_index(self.graph.nodes[value.node], value.output, self.registry),
                )
                if output is None or output < 0:
                    raise malformed(f"{Target(value.node, str(value.output))} is linked to, but is not an output")
                missing = max(0, output + 1 - len(source["outputs"]))  # an API file does not list an unknown node's
                self.guessed_outputs += missing
                if self.guessed_outputs > MOST_GUESSED_OUTPUTS:
                    raise malformed(f"the nodes of unknown types have over {MOST_GUESSED_OUTPUTS:,} outputs")
                source["outputs"] += [{"name": "*", "type": "*", "links": []} for _ in range(missing)]
            elif value is not None and not isinstance(value, Link) and "widget" in slot:
                source, output = self.primitive(value, slot, box), 0
            else:
                continue
            slot["link"] = len(self.links) + 1
            source["outputs"][output]["links"].append(slot["link"])
            self.links.append([slot["link"], source["id"], output, box["id"], index, slot["type"]])

    def primitive(self, value: object, slot: Drawn, box: Drawn) -> Drawn:
        """For an unknown node, whose widget of this name could be any of its values."""
        output = {"name": slot["type"], "type": slot["type"], "widget": slot["widget"], "links": []}
        place = {"x": box["pos"][0] - layout.WIDTH - layout.GAP, "y": box["pos"][1]}
        self.primitives.append(self.extra_box(PRIMITIVE, place, [value, "fixed"]) | {"outputs": [output]})
        return self.primitives[-1]

    def note(self, note: Drawn) -> Drawn:
        title = {"title": note["title"]} if note.get("title") else {}
        return self.extra_box(NOTES[bool(note.get("markdown"))], note, [note["text"]]) | title

    def extra_box(self, kind: str, place: Drawn, values: list[object]) -> Drawn:
        blank = {"mode": 0, "inputs": [], "outputs": [], "properties": {}}
        return {"id": next(self.numbers), "type": kind, **layout.drawn(place), **blank, "widgets_values": values}


def _literal(prompt: str) -> str:
    """The editor has no escape for the start of a comment, so a word joiner splits it. Tokenizers drop those."""
    return re.sub(r"/(?=[/*])", "/\u2060", re.sub(r"[{|}]", r"\\\g<0>", prompt))


def _foreign_values(node: Node, sockets: Mapping[str, str]) -> tuple[object, Drawn]:
    values = {name: value for name, value in node.inputs.items() if name not in sockets}
    if node.foreign.get("named_values"):
        return values | {name: link.otherwise for name, link in node.links.items() if link.otherwise is not None}, {}
    are_numbered = list(values) == [f"widget {index}" for index in range(len(values))]
    return list(values.values()), {} if are_numbered else {"names": list(values)}


def _height(box: Drawn) -> int:
    lines = max(len(box["inputs"]), len(box["outputs"])) + len(box["widgets_values"])
    return layout.LINE * (1 + lines) + layout.TEXT_BOX * ("Text" in box["type"])
