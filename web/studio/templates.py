"""The workflows that ship in the package, and the one that the editor first opens."""

import asyncio
import json
from contextlib import suppress
from importlib.resources import files
from typing import Any

from aiohttp import web

from latentloom.engine import formats
from latentloom.engine.errors import LatentloomError
from latentloom.engine.formats import native
from latentloom.engine.validation import validate
from latentloom.web.site import Site, site_of
from latentloom.web.studio.schemas import missing_offer

routes = web.RouteTableDef()

REAL_MODELS = {"txt2img": "Stable Diffusion 1.5", "sdxl": "Stable Diffusion XL"}  # by the template that uses each


@routes.get("/studio/templates")
async def list_templates(request: web.Request) -> web.Response:
    return web.json_response([{"name": name, "workflow": workflow} for name, workflow in _templates().items()])


@routes.get("/studio/opening")
async def opening(request: web.Request) -> web.Response:
    return web.json_response(await asyncio.to_thread(_opening, site_of(request)))


def _templates() -> dict[str, Any]:
    paths = sorted(files("latentloom.workflows").iterdir(), key=lambda path: path.name)
    return {path.name[:-5]: json.loads(path.read_bytes()) for path in paths if path.name.endswith(".json")}


def _opening(site: Site) -> dict[str, Any]:
    """Text to image on the first of the user's checkpoints that we can run, or else the demo and real models."""
    templates = _templates()
    # Inpainting models and refiners can start from nothing, but are poor at it.
    names = sorted(site.folders.names("checkpoints"), key=lambda n: "inpaint" in n.lower() or "refiner" in n.lower())
    for name in names:
        with suppress(LatentloomError, ValueError, OSError):
            template = templates["sdxl" if site.is_sdxl(site.folders.find("checkpoints", name)) else "txt2img"]
            graph = formats.read(template, site.registry).with_values({"checkpoint": name})
            validate(graph, site.registry, site.folders)
            return {"workflow": native.write(graph), "suggestions": []}
    suggestions = [
        {"title": title, "template": name, "offer": offer}
        for name, title in REAL_MODELS.items()
        if (offer := missing_offer(site, "checkpoints", templates[name]["nodes"]["checkpoint"]["inputs"]["ckpt_name"]))
    ]
    return {"workflow": templates["demo"], "suggestions": suggestions}
