"""What the editor draws nodes from: their types, and the files that their inputs can name."""

import asyncio
import math
from typing import Any

from aiohttp import web

from latentloom.engine.errors import BadValue
from latentloom.engine.folders import DATA_FOLDERS
from latentloom.engine.inputs import Choice, File, Flag, Folder, Int, Kind, Number, Text
from latentloom.engine.node import REQUIRED, Input, NodeType
from latentloom.web.site import Site, names_for, site_of
from latentloom.web.studio.downloads import missing_offer

routes = web.RouteTableDef()


@routes.get("/studio/nodes")
async def node_types(request: web.Request) -> web.Response:
    return web.json_response([*map(_schema, dict.fromkeys(site_of(request).registry.values()))])


@routes.get("/studio/files")
async def files(request: web.Request) -> web.Response:
    """The choices for the input `input` of the node type `type`: what is here, then what the catalogue offers."""
    site = site_of(request)
    node_type = site.registry.get(request.query.get("type", ""))
    declared = node_type.inputs.get(request.query.get("input", "")) if node_type else None
    if not declared or not isinstance(declared.kind, File):
        raise BadValue("`type` and `input` must name an input that takes a file")
    return web.json_response(await asyncio.to_thread(_choices, site, declared.kind))


def _choices(site: Site, kind: File) -> list[dict[str, Any]]:
    choices: dict[str, Any] = dict.fromkeys(names_for(kind, site.folders))
    for name in site.catalogue.get(kind.folder, ()):
        choices.setdefault(name, missing_offer(site, kind.folder, name))
    return [{"name": name, "offer": offer} for name, offer in choices.items()]


def _schema(node_type: NodeType) -> dict[str, Any]:
    return {
        "name": node_type.name,
        "aliases": node_type.aliases,
        "category": node_type.category,
        "description": node_type.description,
        "inputs": [_input(name, declared) for name, declared in node_type.inputs.items()],
        "outputs": [*map(vars, node_type.outputs)],
        "is_output": node_type.is_output,
    }


def _input(name: str, declared: Input) -> dict[str, Any]:
    default = {} if declared.default is REQUIRED else {"default": declared.default}
    return {"name": name, "socket": declared.kind.socket, "widget": _widget(declared.kind), **default}


def _widget(kind: Kind) -> dict[str, Any] | None:
    match kind:
        case Number():
            bounds = {key: n for key in ("min", "max", "step") if (n := getattr(kind, key)) is not None}
            finite = {key: n for key, n in bounds.items() if math.isfinite(n)}
            return {"kind": "float" if not isinstance(kind, Int) else "seed" if kind.is_seed else "int", **finite}
        case Text():
            return {"kind": "prompt" if kind.multiline else "text"}
        case Flag():
            return {"kind": "flag"}
        case Choice():
            return {"kind": "choice", "options": list(kind.options)}
        case File():
            is_upload = kind.folder in DATA_FOLDERS
            return {
                "kind": "folder" if isinstance(kind, Folder) else "file",
                "folder": kind.folder,
                "is_upload": is_upload,
            }
    # A plug-in's own kind, if it takes no link, can only be typed in.
    return None if kind.socket else {"kind": "text"}
