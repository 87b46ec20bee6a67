"""The workflows that ship in the package, set to the user's own checkpoint, and the one that the editor first opens."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from aiohttp import web

from latentloom.engine import formats
from latentloom.engine.errors import LatentloomError
from latentloom.engine.validation import validate
from latentloom.web.site import Site, site_of
from latentloom.web.studio.schemas import missing_offer

routes = web.RouteTableDef()

REAL_MODELS = {"txt2img": "Stable Diffusion 1.5", "sdxl": "Stable Diffusion XL"}  # by the template that uses each


@routes.get("/studio/templates")
async def list_templates(request: web.Request) -> web.Response:
    templates = await asyncio.to_thread(_adapted, site_of(request))
    return web.json_response([{"name": name, "workflow": workflow} for name, workflow in templates.items()])


@routes.get("/studio/opening")
async def opening(request: web.Request) -> web.Response:
    return web.json_response(await asyncio.to_thread(_opening, site_of(request)))


def _opening(site: Site) -> dict[str, Any]:
    """Text to image on the user's own checkpoint, or else the demo and the real models to download."""
    templates = _templates()
    for template, checkpoint in _own_checkpoints(site):
        _loader(templates[template])["ckpt_name"] = checkpoint
        return {"workflow": templates[template], "suggestions": []}
    suggestions = [
        {"title": title, "template": name, "offer": offer}
        for name, title in REAL_MODELS.items()
        if (offer := missing_offer(site, "checkpoints", _loader(templates[name])["ckpt_name"]))
    ]
    return {"workflow": templates["demo"], "suggestions": suggestions}


def _adapted(site: Site) -> dict[str, Any]:
    """A checkpoint that would have to be downloaded gives way to one of the same kind that is here."""
    templates = _templates()
    kinds = {_loader(templates[name])["ckpt_name"]: name for name in REAL_MODELS}
    first_own = cache(lambda kind: next((name for suited, name in _own_checkpoints(site) if suited == kind), None))
    for loader in map(_loader, templates.values()):
        if (name := loader.get("ckpt_name", "")) in kinds and missing_offer(site, "checkpoints", name):
            loader["ckpt_name"] = first_own(kinds[name]) or name
    return templates


def _own_checkpoints(site: Site) -> Iterator[tuple[str, str]]:
    """Each checkpoint that we can run, after the template that suits it."""
    graph = formats.read(_templates()["txt2img"], site.registry)
    # Inpainting models and refiners come last, since they are poor at starting from nothing.
    names = sorted(site.folders.names("checkpoints"), key=lambda n: "inpaint" in n.lower() or "refiner" in n.lower())
    for name in names:
        with suppress(LatentloomError, ValueError, OSError):
            validate(graph.with_values({"checkpoint": name}), site.registry, site.folders)
            yield "sdxl" if site.is_sdxl(site.folders.find("checkpoints", name)) else "txt2img", name


def _templates() -> dict[str, Any]:
    paths = sorted(files("latentloom.workflows").iterdir(), key=lambda path: path.name)
    return {path.name[:-5]: json.loads(path.read_bytes()) for path in paths if path.name.endswith(".json")}


def _loader(template: dict[str, Any]) -> dict[str, Any]:
    """The inputs of its checkpoint loader, if it has one."""
    return template["nodes"].get("checkpoint", {}).get("inputs", {})
