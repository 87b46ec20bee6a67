"""ComfyUI's editor JSON. What its browser does before each run happens here: reroutes, primitives, bypass, nesting."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from latentloom.engine import limits
from latentloom.engine.errors import malformed
from latentloom.engine.formats.comfy_editor.document import (
    OUTSIDE,
    PRIMITIVE,
    REROUTE,
    Box,
    End,
    Sheet,
    Slot,
    read_sheet,
)
from latentloom.engine.formats.comfy_editor.groups import group_sheet
from latentloom.engine.graph import Graph, Link, Node, Target
from latentloom.engine.inputs import Text
from latentloom.engine.node import Registry
from latentloom.engine.outputs import Prefix
from latentloom.engine.templates import as_file_name

MUTED, BYPASSED = 2, 4
ONLY_DRAWN = (PRIMITIVE, REROUTE, "Note", "MarkdownNote")
WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")


@dataclass(eq=False)
class Scope:
    """One use of a sheet."""

    sheet: Sheet
    prefix: str = ""
    parent: "tuple[Scope, Box] | None" = None
    promoted: Mapping[str, Any] = field(default_factory=dict)  # values that the node standing for it sets
    children: "dict[str, Scope]" = field(default_factory=dict)


def read(document: Mapping[str, Any], registry: Registry) -> Graph:
    try:
        return _Reader(document, registry).graph()
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise malformed(f"this ComfyUI editor file is damaged ({type(error).__name__}: {error})") from None


class _Reader:
    def __init__(self, document: Mapping[str, Any], registry: Registry) -> None:
        self.registry, self.root = registry, Scope(read_sheet(document, registry))
        self.subgraphs = {raw["id"]: raw for raw in (document.get("definitions") or {}).get("subgraphs") or ()}
        self.groups = (document.get("extra") or {}).get("groupNodes") or {}
        self.followed: dict[tuple[Scope, End, str], object] = {}

    def graph(self) -> Graph:
        scopes, count = [self.root], len(self.root.sheet.boxes)
        for scope in scopes:
            for box in scope.sheet.boxes.values():
                if count > limits.NODES or scope.prefix.count(":") > limits.NESTING:
                    raise malformed(f"the workflow expands to over {limits.NODES:,} nodes or {limits.NESTING} levels")
                if _is_active(box) and (child := self.child(scope, box)):
                    scope.children[box.id] = child
                    scopes.append(child)
                    count += len(child.sheet.boxes)
        nodes = {
            scope.prefix + box.id: self.node(scope, box)
            for scope in scopes
            for box in scope.sheet.boxes.values()
            if _is_active(box) and box.type not in ONLY_DRAWN and box.id not in scope.children
        }
        texts = ((key, name, self.kind(node.type, name)) for key, node in nodes.items() for name in node.inputs)
        prompts = tuple(Target(key, name) for key, name, kind in texts if isinstance(kind, Text) and kind.multiline)
        return Graph(nodes, with_choices=prompts)

    def kind(self, node_type: str, name: str) -> object:
        declared = self.registry[node_type].inputs if node_type in self.registry else {}
        return declared[name].kind if name in declared else None

    def child(self, scope: Scope, box: Box) -> Scope | None:
        prefix = f"{scope.prefix}{box.id}:"
        if box.type.startswith(("workflow/", "workflow>")) and (group := self.groups.get(box.type[len("workflow/") :])):
            return Scope(group_sheet(group, box, self.registry), prefix, (scope, box))
        if not (raw := self.subgraphs.get(box.type)):
            return None
        # The node's values belong to its listed widgets, of which those with id -1 are the subgraph's inputs.
        own = [["-1", slot["name"]] for slot in raw.get("inputs") or () if slot.get("type") in WIDGET_TYPES]
        listed = (box.raw.get("properties") or {}).get("proxyWidgets") or own
        pairs = zip(listed, box.raw.get("widgets_values") or (), strict=False)
        promoted = {name: value for (owner, name, *_), value in pairs if str(owner) == "-1" and value is not None}
        return Scope(read_sheet(raw, self.registry), prefix, (scope, box), promoted)

    def node(self, scope: Scope, box: Box) -> Node:
        inputs = dict(box.values)
        for slot in box.inputs:
            if (value := self.follow(scope, slot)) is not None:
                inputs[slot.name] = value
        for name, value in inputs.items():
            if isinstance(self.kind(box.type, name), Prefix) and isinstance(value, str):
                inputs[name] = re.sub(r"%([^%.]+)\.([^%.]+)%", self.token, value)
        return Node(box.type, inputs, box.title)

    def follow(self, scope: Scope, slot: Slot) -> object:
        """The link or value that reaches an input, through whatever is only drawn; None if nothing does."""
        end, result = slot.source, None
        trail: dict[tuple[Scope, End, str], None] = {}
        fallback: object = None  # a promoted widget's value, unless something is linked to it further out
        while end and (place := (scope, end, slot.type)) not in trail:
            if place in self.followed:
                result = self.followed[place]
                break
            trail[place] = None
            if end.node == OUTSIDE and scope.parent:
                name = scope.sheet.inputs[end.slot]
                if name in scope.promoted:
                    fallback = scope.promoted[name]
                scope, outer = scope.parent
                end = next((one.source for one in outer.inputs if one.name == name), None)
            elif not (box := scope.sheet.boxes.get(end.node)) or box.mode == MUTED:
                end = None
            elif box.type == PRIMITIVE:
                result, end = box.values.get("value"), None
            elif box.type == REROUTE or box.mode == BYPASSED:
                candidates = (*box.inputs[end.slot : end.slot + 1], *box.inputs)
                end = next((one.source for one in candidates if box.type == REROUTE or one.type == slot.type), None)
            elif child := scope.children.get(box.id):
                scope, end = child, child.sheet.results.get(end.slot)
            else:
                result, end = Link(scope.prefix + box.id, end.slot), None
        if fallback is None:  # else it holds for only a part of the trail
            self.followed |= dict.fromkeys(trail, result)
        return fallback if result is None else result

    def token(self, match: re.Match[str]) -> str:
        """%Name.widget% by the node's id, so that it follows a value that is set later."""
        boxes, (name, widget) = self.root.sheet.boxes.values(), match.groups()
        box = next((b for b in boxes if b.alias == name), None) or next((b for b in boxes if b.title == name), None)
        if box is None or widget not in box.values:
            return match[0]
        is_kept = _is_active(box) and box.type not in ONLY_DRAWN
        return f"%{box.id}.{widget}%" if is_kept else as_file_name(box.values[widget])


def _is_active(box: Box) -> bool:
    return box.mode not in (MUTED, BYPASSED)
