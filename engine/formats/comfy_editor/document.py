"""ComfyUI's editor JSON, in one shape whichever version of the editor wrote it."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from latentloom.engine.errors import brief
from latentloom.engine.formats.shared import spelt
from latentloom.engine.graph import Mode
from latentloom.engine.inputs import Int, Socket
from latentloom.engine.node import Registry

PRIMITIVE, REROUTE = "PrimitiveNode", "Reroute"
NOTES = ("Note", "MarkdownNote")
ALIAS, OURS = "Node name for S&R", "latentloom"  # properties
MODES: dict[Mode | None, int] = {None: 0, "muted": 2, "bypassed": 4}
# Widgets that hold no input, but take a place among the values.
BUTTONS = {"LoadImage": "upload", "LoadImageMask": "upload"}
CONTROLS = ("fixed", "increment", "decrement", "randomize")
# In a subgraph, links from this id come from the node that stands for it, and links to the other id go back there.
OUTSIDE, RESULTS = "-10", "-20"

T = TypeVar("T")


class End(NamedTuple):
    node: str
    slot: int


@dataclass
class Slot:
    name: str
    type: str
    is_widget: bool
    source: End | None


@dataclass
class Box:
    """A node as it is drawn."""

    id: str
    type: str
    title: str | None
    alias: str | None  # its name in %tokens%
    mode: Mode | None
    inputs: list[Slot]
    output_types: list[str]
    values: dict[str, Any]  # of its widgets, by name
    controls: dict[str, str]  # what happens to each seed after a run
    raw: Mapping[str, Any]

    @cached_property
    def source_by_name(self) -> dict[str, End | None]:
        return {slot.name: slot.source for slot in reversed(self.inputs)}

    @cached_property
    def source_by_type(self) -> dict[str, End | None]:
        return {slot.type: slot.source for slot in reversed(self.inputs)}

    def handed_on(self, output: int, socket: str) -> End | None:
        """While it is bypassed: the input in the output's place if its type fits, else the first that does."""
        fits = output < len(self.inputs) and self.inputs[output].type == socket
        return self.inputs[output].source if fits else self.source_by_type.get(socket)


@dataclass
class Sheet:
    """The boxes of a workflow, a subgraph or a group node."""

    boxes: dict[str, Box]
    inputs: list[str] = field(default_factory=list)
    results: dict[int, End] = field(default_factory=dict)


def by_id(pairs: Sequence[tuple[str, T]]) -> dict[str, T]:
    if len(result := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"two nodes have the id {brief(key)}")
    return result


def read_sheet(raw: Mapping[str, Any], registry: Registry) -> Sheet:
    own_ids = ((raw.get("extra") or {}).get(OURS) or {}).get("ids", {})  # where we wrote it, and had to number them

    def id_of(number: object) -> str:
        return str(own_ids.get(spelt(number), spelt(number)))

    sources, results = {}, {}
    for link in filter(None, raw.get("links") or ()):
        keys = ("id", "origin_id", "origin_slot", "target_id", "target_slot")
        link_id, origin, origin_slot, target, target_slot = map(link.get, keys) if isinstance(link, dict) else link[:5]
        end = sources[spelt(link_id)] = End(id_of(origin), int(origin_slot or 0))
        if spelt(target) == RESULTS:
            results[int(target_slot or 0)] = end
    boxes = (read_box(id_of(node["id"]), node, sources, registry) for node in raw["nodes"])
    return Sheet(by_id([(box.id, box) for box in boxes]), [slot["name"] for slot in raw.get("inputs") or ()], results)


def read_box(box_id: str, raw: Mapping[str, Any], sources: Mapping[Any, End], registry: Registry) -> Box:
    inputs = [
        Slot(
            str((widget := slot.get("widget") or slot)["name"]),
            str(slot.get("type")),
            widget is not slot,
            sources.get(spelt(slot.get("link"))),
        )
        for slot in raw.get("inputs") or ()
    ]
    kind, stored, properties = str(raw["type"]), raw.get("widgets_values") or [], raw.get("properties") or {}
    ours, controls = properties.get(OURS, {}), dict[str, str]()
    if isinstance(stored, dict):
        values = dict(stored)
    elif kind in registry or kind == PRIMITIVE:
        values, controls = by_name(widgets_of(kind, registry), deque(stored))
    else:  # their names are unknown, but nothing is lost
        names = written if len(written := ours.get("names", ())) == len(stored) else ()
        values = dict(zip(names or (f"widget {index}" for index in range(len(stored))), stored, strict=True))
    title, mode = (
        raw.get("title"),
        next((mode for mode, code in MODES.items() if str(code) == spelt(raw.get("mode"))), None),
    )
    outputs = [str(slot.get("type")) for slot in raw.get("outputs") or ()]
    values |= ours.get("inputs", {})
    return Box(
        box_id, kind, str(title) if title else None, properties.get(ALIAS), mode, inputs, outputs, values, controls, raw
    )


def foreign(box: Box) -> dict[str, Any]:
    """What it takes to draw and write again a node whose type is unknown."""
    outputs = zip(box.raw.get("outputs") or (), box.output_types, strict=True)
    described = {
        "inputs": [{"name": s.name, "type": s.type} | ({"widget": True} if s.is_widget else {}) for s in box.inputs],
        "outputs": [{"name": str(slot.get("name")), "type": socket} for slot, socket in outputs],
        "properties": {
            key: value for key, value in (box.raw.get("properties") or {}).items() if key not in (OURS, ALIAS)
        },
        "named_values": isinstance(box.raw.get("widgets_values"), dict),
    }
    return {key: value for key, value in described.items() if value}


def widgets_of(kind: str, registry: Registry) -> dict[str, bool]:
    """The widgets that ComfyUI draws, in order, and whether each may be followed by a "control after generate"."""
    if kind == PRIMITIVE:
        return {"value": True}
    declared = registry[kind].inputs.items() if kind in registry else ()
    return {
        name: isinstance(one.kind, Int) and one.kind.is_seed
        for name, one in declared
        if not isinstance(one.kind, Socket) and one.default is not None
    }


def by_name(widgets: Mapping[str, bool], stored: deque[Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Takes values and controls off the front of `stored`. If they run out, the other widgets keep their defaults."""
    values, controls = {}, {}
    for name, has_control in widgets.items():
        if stored and (value := stored.popleft()) is not None:
            values[name] = value.removeprefix("sample_") if name == "sampler_name" and isinstance(value, str) else value
        if has_control and stored and (isinstance(stored[0], bool) or stored[0] in CONTROLS):
            control = stored.popleft()
            controls[name] = {True: "randomize", False: "fixed"}.get(control, control)
    return values, controls
