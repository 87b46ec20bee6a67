"""Uploading and viewing pictures."""

import asyncio
import hashlib
import io
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from PIL import Image
from pydantic import BaseModel

from latentloom.engine import picture_bytes, pictures
from latentloom.engine.atomic import create_file, replace_file
from latentloom.engine.errors import BadValue, brief
from latentloom.engine.folders import Folders, inside, untagged
from latentloom.web.bodies import check_length
from latentloom.web.site import site_of

routes = web.RouteTableDef()

MOST_NUMBERED = 100  # uploads of one name, since each new one is compared with them all
FolderName = Literal["input", "output", "temp"]
# Anything else is sent as a download, so that no uploaded page or SVG can run as ours.
INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox; default-src 'none'"}


class Reference(BaseModel):
    filename: str
    subfolder: str = ""
    type: FolderName = "output"

    def existing(self, folders: Folders) -> Path:
        name, folder = untagged(self.filename, self.type)
        if not (path := inside(inside(folders.root(folder), self.subfolder), name)).is_file():
            raise web.HTTPNotFound(text=f"there is no {brief(name)} in {folder}")
        return path


class View(Reference):
    preview: str | None = None  # FORMAT;QUALITY
    channel: Literal["rgba", "rgb", "a"] = "rgba"


class Destination(BaseModel):
    subfolder: str = ""
    type: FolderName = "input"
    overwrite: bool = False


@routes.get("/view")
async def view(request: web.Request) -> web.StreamResponse:
    asked = View.model_validate(_filled(request.query))
    path = asked.existing(site_of(request).folders)
    if asked.preview is None and asked.channel == "rgba":
        return web.FileResponse(path, headers=_headers(path.name, pictures.media_type(path.name)))
    data, suffix = await asyncio.to_thread(_converted, path, asked)
    return web.Response(body=data, headers=_headers(path.name, f"image/{suffix}"))


def _headers(name: str, media_type: str) -> dict[str, str]:
    disposition = "inline" if media_type.startswith("image/") else "attachment"
    return INERT | {"Content-Type": media_type, "Content-Disposition": f'{disposition}; filename="{quote(name)}"'}


def _converted(path: Path, asked: View) -> tuple[bytes, str]:
    image = pictures.first_frame(path)
    wanted, _, quality = (asked.preview or "").partition(";")
    suffix = "png" if asked.preview is None else "jpeg" if wanted == "jpeg" and asked.channel != "a" else "webp"
    if asked.channel == "a":
        image = Image.merge("RGBA", [Image.new("L", image.size)] * 3 + [image.getchannel("A")])
    elif asked.channel == "rgb" or suffix == "jpeg":
        image = image.convert("RGB")
    return picture_bytes.encode(image, suffix, quality=min(100, int(quality or 90)), compress_level=1), suffix


@routes.post("/upload/image")
@routes.post("/upload/mask")
async def upload(request: web.Request) -> web.Response:
    form, folders = await _form(request), site_of(request).folders
    if not isinstance(file := form.get("image"), web.FileField):
        raise BadValue('the form has no file called "image"')
    to = Destination.model_validate(_filled(form))

    def store() -> str:
        with file.file:
            data = file.file.read()
        if request.path.endswith("/mask"):
            original = Reference.model_validate_json(str(form.get("original_ref", "{}"))).existing(folders)
            data = _masked(original, data)
        path = inside(folder := inside(folders.root(to.type), to.subfolder), file.filename)
        if path == folder:
            raise BadValue(f"{brief(file.filename)} is not a file name")
        return _store(path, data, to.overwrite).relative_to(folder).as_posix()

    return web.json_response({"name": await asyncio.to_thread(store), "subfolder": to.subfolder, "type": to.type})


async def _form(request: web.Request) -> Mapping[str, object]:
    check_length(request.content_length, request.client_max_size)
    if request.content_type != "multipart/form-data":
        raise BadValue("an upload is sent as multipart/form-data")
    try:
        return await request.post()
    except (AssertionError, HttpProcessingError, LookupError, RuntimeError) as error:  # aiohttp's ways to say so
        raise BadValue(f"the form cannot be read: {brief(str(error))}") from None


def _filled(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value != ""}


def _store(path: Path, data: bytes, overwrite: bool) -> Path:
    """Under the name asked for; or, if another file has it, as NAME (1), NAME (2), and in the end by its digest."""
    if overwrite:
        replace_file(path, data)
        return path
    path.parent.mkdir(parents=True, exist_ok=True)

    def holds_it(candidate: Path) -> bool:
        if create_file(candidate, data):
            return True
        return candidate.is_file() and candidate.stat().st_size == len(data) and candidate.read_bytes() == data

    def candidates() -> Iterator[Path]:
        yield path
        yield from (path.with_stem(f"{path.stem} ({n})") for n in range(1, MOST_NUMBERED + 1))
        digest = hashlib.sha256(data).hexdigest()[:16]
        yield from (path.with_stem(f"{path.stem} ({digest}-{n})") for n in count(1))

    return next(filter(holds_it, candidates()))


def _masked(original: Path, mask: bytes) -> bytes:
    """The original picture with the uploaded one's transparency."""
    image, alpha = pictures.first_frame(original), pictures.first_frame(io.BytesIO(mask)).getchannel("A")
    if alpha.size != image.size:
        raise BadValue(f"the mask is {alpha.width}×{alpha.height}, but {original.name} is {image.width}×{image.height}")
    image.putalpha(alpha)
    return picture_bytes.encode_png(image, pictures.text_in(original))
