"""Where things are drawn, from ComfyUI's terms to ours and back."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from latentloom.engine.formats.comfy_editor.document import NOTES, Box
from latentloom.engine.graph import Graph, sources_first

Place = dict[str, Any]
FRAME = ("x", "y", "width", "height")
WIDTH, GAP, LINE, TEXT_BOX = 320, 70, 26, 110


def place_of(box: Box) -> Place:
    def pair(key: str, names: tuple[str, ...]) -> Place:
        numbers = box.raw.get(key) or ()
        return dict(zip(names, numbers.values() if isinstance(numbers, dict) else numbers, strict=False))

    looks = {key: box.raw.get(key) for key in ("color", "bgcolor")}
    looks["collapsed"] = (box.raw.get("flags") or {}).get("collapsed")
    return pair("pos", FRAME[:2]) | pair("size", FRAME[2:]) | {key: value for key, value in looks.items() if value}


def note_of(box: Box) -> Place:
    text = next(iter(box.raw.get("widgets_values") or ()), "")
    note = {"title": box.title, "text": str(text), "markdown": box.type == NOTES[1]}
    return {key: value for key, value in note.items() if value or key == "text"} | place_of(box)


def group_of(raw: Mapping[str, Any]) -> Place:
    frame = dict(zip(FRAME, raw["bounding"], strict=False))
    return {"title": str(raw.get("title") or ""), **frame} | ({"color": raw["color"]} if raw.get("color") else {})


def drawn(place: Place) -> dict[str, Any]:
    size = [place.get("width", WIDTH), place.get("height", TEXT_BOX)]
    flags = {"collapsed": True} if place.get("collapsed") else {}
    colours: Place = {key: place[key] for key in ("color", "bgcolor") if key in place}
    return {"pos": [place["x"], place["y"]], "size": size, "flags": flags, **colours}


def drawn_group(group: Place) -> dict[str, Any]:
    bounding = [group[key] for key in FRAME]
    return {"title": group.get("title", ""), "bounding": bounding, "color": group.get("color", "#3f789e")}


def placed(graph: Graph, heights: Mapping[str, int]) -> dict[str, Place]:
    """Every node's place. Those that have none go below the rest, in columns by their depth."""
    given = graph.layout.get("nodes", {})
    places = {key: {"height": heights[key], **given.get(key, {})} for key in graph.nodes}
    top = max((place["y"] + place["height"] + GAP for place in places.values() if "y" in place), default=GAP)
    depths: dict[str, int] = {}
    filled: Counter[int] = Counter()
    for key in sources_first(graph.nodes, lambda key: [one for one in graph.nodes[key].sources if one in graph.nodes]):
        if "x" not in places[key]:
            depth = depths[key] = max((depths.get(source, -1) + 1 for source in graph.nodes[key].sources), default=0)
            places[key] |= {"x": GAP + depth * (WIDTH + GAP), "y": top + filled[depth]}
            filled[depth] += heights[key] + GAP
    return places
