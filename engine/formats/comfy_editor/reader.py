"""Reading ComfyUI's editor JSON. What its browser does before each run happens here: reroutes, primitives, nesting."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from latentloom.engine import limits
from latentloom.engine.errors import BadValue, malformed
from latentloom.engine.expansion import Expansion
from latentloom.engine.formats import native
from latentloom.engine.formats.comfy_editor import layout
from latentloom.engine.formats.comfy_editor.document import (
    NOTES,
    OURS,
    OUTSIDE,
    PRIMITIVE,
    REROUTE,
    Box,
    End,
    Sheet,
    Slot,
    by_id,
    foreign,
    read_sheet,
)
from latentloom.engine.formats.comfy_editor.groups import group_sheet
from latentloom.engine.formats.shared import damaged
from latentloom.engine.graph import Graph, Link, Node, Target
from latentloom.engine.inputs import Text
from latentloom.engine.node import Registry
from latentloom.engine.outputs import Prefix
from latentloom.engine.templates import as_file_name

ONLY_DRAWN = (PRIMITIVE, REROUTE, *NOTES)
WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")


@dataclass(eq=False)
class Scope:
    """One use of a sheet."""

    sheet: Sheet
    prefix: str = ""
    parent: "tuple[Scope, Box] | None" = None
    promoted: Mapping[str, Any] = field(default_factory=dict)  # values that the node standing for it sets
    children: "dict[str, Scope]" = field(default_factory=dict)
    is_idle: bool = False  # the node that stands for it, or one further out, is muted or bypassed


def read(document: Mapping[str, Any], registry: Registry) -> Graph:
    try:
        return _Reader(document, registry).graph()
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, BadValue) as error:
        raise damaged("this ComfyUI editor file", error) from None


class _Reader:
    def __init__(self, document: Mapping[str, Any], registry: Registry) -> None:
        self.registry, self.root = registry, Scope(read_sheet(document, registry))
        self.subgraphs = {raw["id"]: raw for raw in (document.get("definitions") or {}).get("subgraphs") or ()}
        self.groups = (document.get("extra") or {}).get("groupNodes") or {}
        self.document, self.ours = document, (document.get("extra") or {}).get(OURS) or {}
        self.fed: dict[int, tuple[Box, list[Target]]] = {}  # by each primitive
        self.followed: dict[tuple[Scope, End, str], object] = {}
        self.expansion = Expansion()

    def graph(self) -> Graph:
        scopes, count = [self.root], len(self.root.sheet.boxes)
        for scope in scopes:
            for box in scope.sheet.boxes.values():
                if count > limits.NODES or scope.prefix.count(":") > limits.NESTING:
                    raise malformed(f"the workflow expands to over {limits.NODES:,} nodes or {limits.NESTING} levels")
                if child := self.child(scope, box):
                    child.is_idle = scope.is_idle or bool(box.mode)
                    scope.children[box.id] = child
                    scopes.append(child)
                    count += len(child.sheet.boxes)
                    self.expansion.add(child.prefix, times=len(child.sheet.boxes))
        kept = [(s, box) for s in scopes for box in s.sheet.boxes.values() if box.id not in s.children]
        boxes = by_id([(scope.prefix + box.id, (scope, box)) for scope, box in kept if box.type not in ONLY_DRAWN])
        nodes = {key: self.node(key, *boxes[key]) for key in boxes}
        # Only a link from an idle node has a use for the value that it covers.
        for key, node in nodes.items():
            live = {name: Link(to.node, to.output) for name, to in node.links.items() if not nodes[to.node].mode}
            prefixes = {
                name: re.sub(r"%([^%.]+)\.([^%.]+)%", self.token, value)
                for name, value in node.inputs.items()
                if isinstance(value, str) and isinstance(self.kind(node.type, name), Prefix)
            }
            nodes[key] = node.with_inputs({**live, **prefixes})
        description = str(self.ours.get("description", ""))
        return Graph(nodes, self.named_inputs(nodes), self.named_outputs(nodes), description, self.layout(boxes))

    def named_inputs(self, nodes: Mapping[str, Node]) -> dict[str, tuple[Target, ...]]:
        """Those that we wrote, and one for each primitive, by its title or by the first input that it feeds."""
        inputs = {}
        for name, texts in self.ours.get("inputs", {}).items():
            targets = (Target.parse(text, nodes) for text in ([texts] if isinstance(texts, str) else texts))
            inputs[name] = tuple(target for target in targets if target.node in nodes)
        named, repeats = {target for targets in inputs.values() for target in targets}, Counter[str]()
        for primitive, fed in self.fed.values():
            if not named.issuperset(fed):
                name = stem = primitive.title or fed[0].input
                while name in inputs:
                    repeats[stem] += 1
                    name = f"{stem}_{repeats[stem] + 1}"
                inputs[name] = tuple(fed)
        return {name: targets for name, targets in inputs.items() if targets}

    def named_outputs(self, nodes: Mapping[str, Node]) -> dict[str, str | Link]:
        outputs: dict[str, Any] = {
            name: native.read_value(name, of) for name, of in self.ours.get("outputs", {}).items()
        }
        return {name: of for name, of in outputs.items() if (of if isinstance(of, str) else of.node) in nodes}

    def layout(self, boxes: Mapping[str, tuple[Scope, Box]]) -> dict[str, Any]:
        """Nested nodes get no position, since theirs are on other sheets."""
        places = {
            key: (layout.place_of(box) if scope is self.root else {})
            | ({"seeds": box.controls} if box.controls else {})
            for key, (scope, box) in boxes.items()
        }
        parts = {
            "nodes": {key: place for key, place in places.items() if place},
            "groups": [*map(layout.group_of, self.document.get("groups") or ())],
            "notes": [layout.note_of(box) for box in self.root.sheet.boxes.values() if box.type in NOTES],
        }
        return {key: part for key, part in parts.items() if part}

    def kind(self, node_type: str, name: str) -> object:
        declared = self.registry[node_type].inputs if node_type in self.registry else {}
        return declared[name].kind if name in declared else None

    def child(self, scope: Scope, box: Box) -> Scope | None:
        prefix = f"{scope.prefix}{box.id}:"
        if box.type.startswith(("workflow/", "workflow>")) and (group := self.groups.get(box.type[len("workflow/") :])):
            self.expansion.add(group)
            return Scope(group_sheet(group, box, self.registry), prefix, (scope, box))
        if not (raw := self.subgraphs.get(box.type)):
            return None
        self.expansion.add(raw)
        # The node's values belong to its listed widgets, of which those with id -1 are the subgraph's inputs.
        own = [["-1", slot["name"]] for slot in raw.get("inputs") or () if slot.get("type") in WIDGET_TYPES]
        listed = (box.raw.get("properties") or {}).get("proxyWidgets") or own
        pairs = zip(listed, box.raw.get("widgets_values") or (), strict=False)
        promoted = {name: value for (owner, name, *_), value in pairs if str(owner) == "-1" and value is not None}
        return Scope(read_sheet(raw, self.registry), prefix, (scope, box), promoted)

    def node(self, key: str, scope: Scope, box: Box) -> Node:
        inputs = dict(box.values)
        for slot in box.inputs:
            value = self.follow(scope, slot)
            if isinstance(value, Box):
                self.fed.setdefault(id(value), (value, []))[1].append(Target(key, slot.name))
                if slot.name in box.controls:
                    box.controls[slot.name] = value.controls.get("value", "fixed")
                value = value.values.get("value")
            if value is not None:
                self.expansion.add((key, value))
                covered = box.values.get(slot.name)
                inputs[slot.name] = replace(value, otherwise=covered) if isinstance(value, Link) else value
        kinds = (self.kind(box.type, name) for name in inputs)
        has_choices = any(isinstance(kind, Text) and kind.multiline for kind in kinds)
        mode = "muted" if scope.is_idle else box.mode
        return Node(box.type, inputs, box.title, mode, has_choices, {} if box.type in self.registry else foreign(box))

    def follow(self, scope: Scope, slot: Slot) -> object:
        """The link, primitive or value that reaches an input, through whatever is only drawn; None if nothing does."""
        end, result = slot.source, None
        trail: dict[tuple[Scope, End, str], None] = {}
        fallback: object = None  # a promoted widget's value, unless something is linked to it further out
        reach = 0  # how much of the trail leads to that widget
        while end and (place := (scope, end, slot.type)) not in trail:
            if place in self.followed:
                result = self.followed[place]
                break
            trail[place] = None
            self.expansion.add(end)
            if end.node == OUTSIDE and scope.parent:
                name = scope.sheet.inputs[end.slot]
                if name in scope.promoted:
                    fallback, reach = scope.promoted[name], len(trail)
                scope, outer = scope.parent
                end = outer.source_by_name.get(name)
            elif not (box := scope.sheet.boxes.get(end.node)) or (box.mode == "muted" and box.type in ONLY_DRAWN):
                end = None
            elif box.type == PRIMITIVE:
                result, end = box, None
            elif box.type == REROUTE:
                end = box.inputs[0].source if box.inputs else None
            elif box.mode == "bypassed" and box.id in scope.children:
                end = box.handed_on(end.slot, slot.type)
            elif child := scope.children.get(box.id):
                scope, end = child, child.sheet.results.get(end.slot)
            else:
                result, end = Link(scope.prefix + box.id, end.slot), None
        for step, place in enumerate(trail):
            self.followed[place] = fallback if result is None and step < reach else result
        return fallback if result is None else result

    @cached_property
    def by_token_name(self) -> dict[str | None, Box]:
        boxes = [*reversed(self.root.sheet.boxes.values())]  # so that the first of a name wins
        return {box.title: box for box in boxes} | {box.alias: box for box in boxes if isinstance(box.alias, str)}

    def token(self, match: re.Match[str]) -> str:
        """%Name.widget% by the node's id, so that it follows a value that is set later."""
        name, widget = match.groups()
        if not (box := self.by_token_name.get(name)) or widget not in box.values:
            return match[0]
        if id(box) in self.fed:
            text = f"%{self.fed[id(box)][1][0]}%"
        else:
            text = as_file_name(box.values[widget]) if box.type in ONLY_DRAWN else f"%{box.id}.{widget}%"
        self.expansion.add((text, box.values[widget]))
        return text
