"""Saved workflows, one file each in DATA/workflows. A write names the revision that it replaces."""

import asyncio
import hashlib
import json
import re
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from aiohttp import web

from latentloom.engine import formats, limits
from latentloom.engine.atomic import replace_file
from latentloom.engine.errors import BadValue, brief
from latentloom.engine.folders import inside
from latentloom.engine.formats.native import VERSION_KEY
from latentloom.engine.formats.nesting import NESTED
from latentloom.engine.jobs.job import Refused
from latentloom.web.api.models import Request
from latentloom.web.bodies import with_body
from latentloom.web.site import site_of

routes = web.RouteTableDef()

LONGEST_NAME_BYTES = 200
NAME = re.compile(r'(?!\.)[^<>:"/\\|?*\x00-\x1f]+')  # what every system takes, and does not hide

_writing = threading.Lock()


class Saving(Request):
    workflow: dict[str, Any]
    replaces: str | None = None  # a revision; None if the name should be free


@routes.get("/studio/workflows")
async def list_workflows(request: web.Request) -> web.Response:
    def listing() -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for path in site_of(request).folders.workflows.glob("*.json"):
            with suppress(OSError):  # deleted meanwhile, or not a file
                if NAME.fullmatch(path.stem):
                    status = path.stat()
                    revision = _remembered_revision(path, status.st_size, status.st_mtime_ns, status.st_ino)
                    found.append({"name": path.stem, "modified": status.st_mtime, "revision": revision})
        return sorted(found, key=lambda entry: -entry["modified"])

    return web.json_response(await asyncio.to_thread(listing))


@routes.get("/studio/workflow")
async def open_workflow(request: web.Request) -> web.Response:
    """The file as it is, which its owner may have put there in any format. Its ETag is its revision."""
    if not (path := _path(request)).is_file():
        raise Refused("not_found", f"there is no saved workflow {brief(path.stem)}")
    data = await asyncio.to_thread(_read, path)
    headers = {"ETag": f'"{_digest(data)}"', "Cache-Control": "no-store"}
    return web.Response(body=data, content_type="application/json", headers=headers)


@routes.put("/studio/workflow")
async def save_workflow(request: web.Request) -> web.Response:
    site, path = site_of(request), _path(request)

    def save(saving: Saving) -> str:
        formats.read(saving.workflow, site.registry, site.folders.workflows)  # it must open again, if not yet run
        data = (json.dumps(saving.workflow, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()
        if len(data) > limits.WORKFLOW_BYTES:
            raise web.HTTPRequestEntityTooLarge(limits.WORKFLOW_BYTES, len(data))
        with _writing:
            _expect(path, saving.replaces)
            if path.exists() and not _opens_whole(old := path.read_bytes()):
                replace_file(path.with_name(f"{path.stem} (original {_digest(old)[:6]}).json"), old)
            replace_file(path, data)
        return _digest(data)

    return web.json_response({"revision": await with_body(request, Saving, save)})


@routes.delete("/studio/workflow")
async def delete_workflow(request: web.Request) -> web.Response:
    def delete(path: Path) -> None:
        with _writing:
            _expect(path, request.query.get("revision", ""))
            path.unlink(missing_ok=True)

    await asyncio.to_thread(delete, _path(request))
    return web.Response(status=204)


def _opens_whole(data: bytes) -> bool:
    """Not so a file of ComfyUI's, or one that uses other workflows as nodes: the editor gets those flattened."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(data)
        return VERSION_KEY in document and all(node["type"] != NESTED for node in document["nodes"].values())
    return False


def _expect(path: Path, revision: str | None) -> None:
    if path.exists() and _revision(path) != revision:
        what = "already exists" if revision is None else "was changed elsewhere since it was opened"
        raise Refused("conflict", f"the workflow {brief(path.stem)} {what}")


def _path(request: web.Request) -> Path:
    if not NAME.fullmatch(name := request.query.get("name", "")):
        raise BadValue('a name cannot be empty, start with a dot, or hold any of < > : " / \\ | ? *')
    if len(name.encode()) > LONGEST_NAME_BYTES:
        raise BadValue(f"a name is at most {LONGEST_NAME_BYTES} bytes long")
    return inside(site_of(request).folders.workflows, f"{name}.json")


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(limits.WORKFLOW_BYTES + 1)  # one more, so that a longer file is refused as too long


def _revision(path: Path) -> str:
    return _digest(_read(path))


@lru_cache(maxsize=10_000)
def _remembered_revision(path: Path, *stamp: int) -> str:
    """For the listing, which would else read every file each time. A write checks the file itself."""
    return _revision(path)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
