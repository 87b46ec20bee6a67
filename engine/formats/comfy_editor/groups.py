"""Group nodes, the editor's older way of nesting, turned into the shape of a subgraph."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from latentloom.engine.formats.comfy_editor.document import (
    BUTTONS,
    OUTSIDE,
    Box,
    End,
    Sheet,
    by_name,
    read_box,
    widgets_of,
)
from latentloom.engine.node import Registry


def group_sheet(group: Mapping[str, Any], outer: Box, registry: Registry) -> Sheet:
    """A group shows, in order, every input, widget and output of its members that is not wired inside it."""
    boxes = {str(index): read_box(str(index), raw, {}, registry) for index, raw in enumerate(group["nodes"])}
    inner_links = [link for link in group["links"] if link[0] is not None]
    for origin, origin_slot, target, target_slot, *_ in inner_links:
        boxes[str(target)].inputs[target_slot].source = End(str(origin), int(origin_slot))
    sheet = Sheet(boxes, [slot.name for slot in outer.inputs])

    def shown(box: Box, side: str, key: object, setting: str, default: Any) -> Any:
        return (group.get("config") or {}).get(box.id, {}).get(side, {}).get(str(key), {}).get(setting, default)

    sockets = (index for index, slot in enumerate(outer.inputs) if not slot.is_widget)
    for box in boxes.values():
        for slot in box.inputs:
            if not (slot.source or slot.is_widget) and shown(box, "input", slot.name, "visible", True):
                slot.source = next((End(OUTSIDE, index) for index in sockets), None)
    _take_widgets(sheet, outer, registry, lambda box, name: shown(box, "input", name, "name", name))
    hidden = {(str(link[0]), link[1]) for link in inner_links} - {(str(end[0]), end[1]) for end in group["external"]}
    ends = (End(box.id, slot) for box in boxes.values() for slot in range(len(box.output_types)))
    sheet.results = dict(
        enumerate(e for e in ends if shown(boxes[e.node], "output", e.slot, "visible", e not in hidden))
    )
    return sheet


def _take_widgets(sheet: Sheet, outer: Box, registry: Registry, label: Callable[[Box, str], str]) -> None:
    """The group's values override its members'. Widgets that were converted to inputs come last."""
    stored, converted = deque(outer.raw.get("widgets_values") or ()), []
    places = []
    for box in sheet.boxes.values():
        slots = {slot.name: slot for slot in box.inputs}
        widgets = widgets_of(box.type, registry) | ({BUTTONS[box.type]: False} if box.type in BUTTONS else {})
        widgets = widgets or dict.fromkeys(box.values, False)  # those of an unknown node go by their places
        for name, has_control in widgets.items():
            if name not in slots:
                places.append((box, name, has_control))
            elif not slots[name].source:
                converted.append((box, name, has_control))
    linked = {slot.name: index for index, slot in enumerate(outer.inputs) if slot.is_widget}
    for box, name, has_control in places + converted:
        value, control = by_name({name: has_control}, stored)
        box.controls |= control
        box.values |= {} if name == BUTTONS.get(box.type) else value
        for spelling in (label(box, name), f"{box.title or box.type} {name}"):
            if spelling in linked:
                index = linked.pop(spelling)
                box.inputs.append(replace(outer.inputs[index], name=name, source=End(OUTSIDE, index)))
                break
