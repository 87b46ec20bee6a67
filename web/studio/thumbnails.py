"""Small copies of pictures, for the gallery and the nodes."""

import asyncio
from pathlib import Path

from aiohttp import web

from latentloom.engine import picture_bytes, pictures
from latentloom.web.comfy.files import Reference
from latentloom.web.site import site_of

routes = web.RouteTableDef()

LONGEST_SIDE = 512

_turns = asyncio.Semaphore(2)  # a page asks for dozens at once, and each may decode a very large picture


@routes.get("/studio/thumbnail")
async def thumbnail(request: web.Request) -> web.Response:
    """Empty for a file that has gone, which is usual in old jobs and in other people's workflows."""
    try:
        path = Reference.model_validate(dict(request.query)).existing(site_of(request).folders)
    except web.HTTPNotFound:
        return web.Response(status=204, headers={"Cache-Control": "no-store"})
    status = path.stat()
    headers = {"ETag": f'"{status.st_mtime_ns}-{status.st_size}"', "Cache-Control": "no-cache"}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    async with _turns:
        return web.Response(body=await asyncio.to_thread(_shrunk, path), content_type="image/webp", headers=headers)


def _shrunk(path: Path) -> bytes:
    image = pictures.first_frame(path)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return picture_bytes.encode(image, "webp", quality=90, method=1)
