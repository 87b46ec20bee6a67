"""The workflows that ship in the package, set to the user's own checkpoint, and the one that the editor first opens."""

import asyncio
import json
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any

from aiohttp import web

from latentloom.engine.errors import LatentloomError
from latentloom.web.site import Site, site_of
from latentloom.web.studio.downloads import missing_offer

routes = web.RouteTableDef()

REAL_MODELS = {"txt2img": "Stable Diffusion 1.5", "sdxl": "Stable Diffusion XL"}  # by the template that uses each
FOR_FAMILY = {
    **dict.fromkeys(("SD 1.x", "SD 2.x"), "txt2img"),
    **dict.fromkeys(("SDXL", "SDXL refiner"), "sdxl"),
    "SD3": "sd3",
    "FLUX.1": "flux-schnell",
}
MOST_EXAMINED = 50  # checkpoints, since each one's header takes milliseconds to read
HINTS = ("v1", "xl", "sd3", "flux")  # in names, by which a few of the rest are examined too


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
    for template, checkpoint in _own_checkpoints(site, templates):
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
    kinds = {_loader(templates[name])["ckpt_name"]: name for name in FOR_FAMILY.values() if name in templates}
    first_own = cache(lambda: dict(reversed([*_own_checkpoints(site, templates)])))
    for loader in map(_loader, templates.values()):
        if (name := loader.get("ckpt_name", "")) in kinds and not _is_here(site, name):
            loader["ckpt_name"] = first_own().get(kinds[name], name)
    return templates


def _is_here(site: Site, name: str) -> bool:
    try:
        return site.folders.find("checkpoints", name).exists()
    except LatentloomError:
        return False


def _own_checkpoints(site: Site, templates: Container[str]) -> Iterator[tuple[str, str]]:
    """Checkpoints that we can run, each after the template that suits it."""
    # Inpainting models and refiners come last, since they are poor at starting from nothing.
    names = sorted(site.folders.names("checkpoints"), key=lambda n: "inpaint" in n.lower() or "refiner" in n.lower())
    hinted = [[name for name in names if hint in name.lower()][:3] for hint in HINTS]
    for name in dict.fromkeys(chain(names[:MOST_EXAMINED], *hinted)):
        with suppress(LatentloomError, ValueError, OSError):
            if (template := FOR_FAMILY.get(site.family_of(site.folders.find("checkpoints", name)), "")) in templates:
                yield template, name


def _templates() -> dict[str, Any]:
    paths = sorted(files("latentloom.workflows").iterdir(), key=lambda path: path.name)
    return {path.name[:-5]: json.loads(path.read_bytes()) for path in paths if path.name.endswith(".json")}


def _loader(template: dict[str, Any]) -> dict[str, Any]:
    """The inputs of its checkpoint loader, if it has one."""
    return template["nodes"].get("checkpoint", {}).get("inputs", {})
