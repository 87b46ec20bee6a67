"""The editor's built files. Their source is in web/editor."""

from pathlib import Path

from aiohttp import web

routes = web.RouteTableDef()

STATIC = Path(__file__).parent / "static"
# Stated here, since Windows takes media types from a registry that other programs get wrong.
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # the names stay the same from one version to the next
}


@routes.get("/")
@routes.get(r"/editor/{name:\w[\w-]*\.\w+}")
async def built_file(request: web.Request) -> web.FileResponse:
    path = STATIC / request.match_info.get("name", "index.html")
    media_type = MEDIA_TYPES.get(path.suffix, "text/plain")
    return web.FileResponse(path, headers=HEADERS | {"Content-Type": f"{media_type}; charset=utf-8"})


def is_wanted_by(request: web.Request) -> bool:
    return request.match_info.handler is built_file
