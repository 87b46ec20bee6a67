"""The catalogue's models: offering them, fetching them on request, and saying how far each has come."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from latentloom.engine.errors import LatentloomError, brief
from latentloom.engine.folders import Download
from latentloom.engine.jobs.job import Refused
from latentloom.web.bodies import body
from latentloom.web.site import Site, site_of

routes = web.RouteTableDef()


class Wanted(BaseModel, frozen=True):
    folder: str
    name: str


@dataclass
class Transfer:
    download: Download
    is_running: bool = True
    error: str | None = None

    def run(self) -> None:
        try:
            self.download.fetch()
        except (LatentloomError, OSError) as error:
            self.error = str(error)
        finally:
            self.is_running = False

    def megabytes(self) -> float:
        size = 0
        with suppress(OSError):  # its files are renamed as they finish
            for path in self.download.staging.rglob("*"):
                size += path.stat().st_size if path.is_file() else 0
        return size / 1e6


TRANSFERS = web.AppKey("transfers", dict[Wanted, Transfer])


def missing_offer(site: Site, folder: str, name: str) -> dict[str, Any] | None:
    """The catalogue's entry for a model, unless it has none or the model is here already."""
    if not (offer := site.catalogue.get(folder, {}).get(name)) or site.folders.find(folder, name).exists():
        return None
    return {"folder": folder, "name": name, "megabytes": offer.megabytes, "licence": offer.licence}


@routes.post("/studio/downloads")
async def start(request: web.Request) -> web.StreamResponse:
    """Asking twice starts one download, and asking after a failure tries again."""
    wanted, site, transfers = await body(request, Wanted), site_of(request), request.config_dict[TRANSFERS]
    is_offered = wanted.name in site.catalogue.get(wanted.folder, ())
    if not is_offered or not (download := site.folders.downloadable(site.folders.root(wanted.folder), wanted.name)):
        raise Refused("not_found", f"the catalogue has no {brief(wanted.name)} in {brief(wanted.folder)}")
    if not download.path.exists() and not (wanted in transfers and transfers[wanted].is_running):
        transfers[wanted] = Transfer(download)
        # A daemon, so that the server can stop in the middle of one.
        threading.Thread(target=transfers[wanted].run, daemon=True).start()
    return await progress(request)


@routes.get("/studio/downloads")
async def progress(request: web.Request) -> web.Response:
    transfers = list(request.config_dict[TRANSFERS].items())
    return web.json_response(await asyncio.to_thread(lambda: [_view(*entry) for entry in transfers]))


def _view(wanted: Wanted, transfer: Transfer) -> dict[str, Any]:
    state = {"is_running": transfer.is_running, "error": transfer.error, "megabytes": transfer.megabytes()}
    return wanted.model_dump() | state
