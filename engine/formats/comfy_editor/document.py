"""ComfyUI's editor JSON, in one shape whichever version of the editor wrote it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from latentloom.engine.inputs import Int, Socket
from latentloom.engine.node import Registry

PRIMITIVE, REROUTE = "PrimitiveNode", "Reroute"
CONTROLS = ("fixed", "increment", "decrement", "randomize")
# In a subgraph, links from this id come from the node that stands for it, and links to the other id go back there.
OUTSIDE, RESULTS = "-10", "-20"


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
    mode: int
    inputs: list[Slot]
    output_types: list[str]
    values: dict[str, Any]  # of its widgets, by name
    raw: Mapping[str, Any]


@dataclass
class Sheet:
    """The boxes of a workflow, a subgraph or a group node."""

    boxes: dict[str, Box]
    inputs: list[str] = field(default_factory=list)
    results: dict[int, End] = field(default_factory=dict)


def read_sheet(raw: Mapping[str, Any], registry: Registry) -> Sheet:
    sources, results = {}, {}
    for link in filter(None, raw.get("links") or ()):
        keys = ("id", "origin_id", "origin_slot", "target_id", "target_slot")
        link_id, origin, origin_slot, target, target_slot = map(link.get, keys) if isinstance(link, dict) else link[:5]
        sources[link_id] = End(str(origin), int(origin_slot or 0))
        if str(target) == RESULTS:
            results[int(target_slot or 0)] = sources[link_id]
    boxes = (read_box(str(node["id"]), node, sources, registry) for node in raw["nodes"])
    return Sheet({box.id: box for box in boxes}, [slot["name"] for slot in raw.get("inputs") or ()], results)


def read_box(box_id: str, raw: Mapping[str, Any], sources: Mapping[Any, End], registry: Registry) -> Box:
    inputs = [
        Slot(
            str((widget := slot.get("widget") or slot)["name"]),
            str(slot.get("type")),
            widget is not slot,
            sources.get(slot.get("link")),
        )
        for slot in raw.get("inputs") or ()
    ]
    kind, stored = str(raw["type"]), raw.get("widgets_values") or []
    values = dict(stored) if isinstance(stored, dict) else by_name(widgets_of(kind, registry), list(stored))
    if kind not in registry and kind != PRIMITIVE and isinstance(stored, list):
        values = {
            f"widget {index}": value for index, value in enumerate(stored)
        }  # their names are unknown, but nothing is lost
    title, alias = raw.get("title"), (raw.get("properties") or {}).get("Node name for S&R")
    outputs = [str(slot.get("type")) for slot in raw.get("outputs") or ()]
    return Box(box_id, kind, title and str(title), alias, raw.get("mode") or 0, inputs, outputs, values, raw)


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


def by_name(widgets: Mapping[str, bool], stored: list[Any]) -> dict[str, Any]:
    """Takes values off the front of `stored`. If they run out, the other widgets keep their defaults."""
    values = {}
    for name, has_control in widgets.items():
        if stored and (value := stored.pop(0)) is not None:
            values[name] = value.removeprefix("sample_") if name == "sampler_name" and isinstance(value, str) else value
        if has_control and stored and (isinstance(stored[0], bool) or stored[0] in CONTROLS):
            stored.pop(0)
    return values
