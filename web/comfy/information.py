"""What the server has: node types, models and hardware."""

import asyncio
import math
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from aiohttp import web

from latentloom.engine import limits
from latentloom.engine.folders import DATA_FOLDERS
from latentloom.engine.inputs import Choice, File, Folder, Int, Number, Text
from latentloom.engine.node import REQUIRED, Hardware, Input, NodeType
from latentloom.web.site import Site, names_for, site_of

routes = web.RouteTableDef()

PROTOCOL_VERSION = "0.3.64"  # of the ComfyUI whose protocol this is
FEATURES = {"supports_preview_metadata": False, "max_upload_size": limits.UPLOAD_BYTES}
MODEL_FOLDERS = [
    "checkpoints",
    "clip_vision",
    "configs",
    "controlnet",
    "diffusers",
    "diffusion_models",
    "embeddings",
    "gligen",
    "hypernetworks",
    "loras",
    "style_models",
    "text_encoders",
    "upscale_models",
    "vae",
    "vae_approx",
]

installed = cache(version)


@routes.get("/object_info")
@routes.get("/object_info/{type}")
async def object_info(request: web.Request) -> web.Response:
    site, wanted = site_of(request), request.match_info.get("type")
    names: Iterable[str] = site.registry if wanted is None else site.registry.keys() & {wanted}
    files = cache(partial(_offered, site))
    return web.json_response(await asyncio.to_thread(lambda: {n: _schema(n, site.registry[n], files) for n in names}))


def _offered(site: Site, kind: File) -> list[str]:
    """Clients take the first for a default, so what is here comes before what would be downloaded."""
    return list(dict.fromkeys([*names_for(kind, site.folders), *site.catalogue.get(kind.folder, ())]))


def _schema(name: str, node_type: NodeType, files: Callable[[File], list[str]]) -> dict[str, Any]:
    inputs: dict[str, dict[str, Any]] = {"required": {}}
    for key, declared in node_type.inputs.items():
        inputs.setdefault("optional" if declared.default is None else "required", {})[key] = _widget(declared, files)
    return {
        "input": inputs,
        "input_order": {group: list(members) for group, members in inputs.items()},
        "output": [output.socket for output in node_type.outputs],
        "output_is_list": [False] * len(node_type.outputs),
        "output_name": [output.name for output in node_type.outputs],
        "name": name,
        "display_name": name,
        "description": node_type.description,
        "python_module": "nodes",
        "category": node_type.category,
        "output_node": node_type.is_output,
    }


def _widget(declared: Input, files: Callable[[File], list[str]]) -> list[Any]:
    kind = declared.kind
    options = {} if declared.default in (REQUIRED, None) else {"default": declared.default}
    match kind:
        case Choice():
            return [list(kind.options), options]
        case Folder():
            return [files(kind), options]
        case File():
            return [files(kind), options | ({"image_upload": True} if kind.folder in DATA_FOLDERS else {})]
        case Number():
            options |= {
                key: n for key in ("min", "max", "step") if (n := getattr(kind, key)) not in (None, math.inf, -math.inf)
            }
            if isinstance(kind, Int) and kind.is_seed:
                options["control_after_generate"] = True
        case Text(multiline=True):
            options["multiline"] = True
    return [kind.socket, options]


@routes.get("/models")
async def model_folders(request: web.Request) -> web.Response:
    return web.json_response(MODEL_FOLDERS)


@routes.get("/models/{folder}")
async def models(request: web.Request) -> web.Response:
    if (folder := request.match_info["folder"]) not in MODEL_FOLDERS:
        raise web.HTTPNotFound(text="there is no such model folder")
    return web.json_response(await asyncio.to_thread(site_of(request).folders.names, folder))


@routes.get("/embeddings")
async def embeddings(request: web.Request) -> web.Response:
    names = await asyncio.to_thread(site_of(request).folders.names, "embeddings")
    return web.json_response([name.rpartition(".")[0] for name in names])


@routes.get("/features")
async def features(request: web.Request) -> web.Response:
    return web.json_response(FEATURES)


@routes.get("/extensions")
async def browser_extensions(request: web.Request) -> web.Response:
    return web.json_response([])


@routes.get("/system_stats")
async def system_stats(request: web.Request) -> web.Response:
    total, free = site_of(request).ram()
    system = {
        "os": os.name,
        "ram_total": total,
        "ram_free": free,
        "comfyui_version": PROTOCOL_VERSION,
        "latentloom_version": installed("latentloom"),
        "python_version": sys.version,
        "pytorch_version": installed("torch"),
        "embedded_python": False,
        "argv": [],  # they may hold the token
    }
    devices = await site_of(request).jobs.crew.hardware()
    return web.json_response({"system": system, "devices": [*map(_device, devices)]})


def _device(device: Hardware) -> dict[str, Any]:
    sizes = {"vram_total": device.memory_total, "vram_free": device.memory_free}
    described = {"name": device.name, "type": device.type, "index": device.index}
    return described | sizes | {f"torch_{name}": size for name, size in sizes.items()}
