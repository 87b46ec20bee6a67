"""Who may talk to the server."""

import hmac
import ipaddress
import re
from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler

from latentloom.engine.errors import LatentloomError
from latentloom.web.site import site_of
from latentloom.web.studio import page

ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#\s]+")
PREFLIGHT = {
    "Access-Control-Allow-Methods": "*",
    "Access-Control-Allow-Headers": "Authorization, *",  # the wildcard stands for all but that one
    "Access-Control-Max-Age": "600",
}


def check_exposure(host: str, token: str, origins: Collection[str]) -> None:
    advice = "so set a secret with --token or LATENTLOOM_TOKEN"
    if not token and not _is_loopback(host):
        raise LatentloomError(f"other machines could reach {host!r}, {advice}")
    for origin in origins:
        if origin == "*" and not token:
            raise LatentloomError(f"any page that you visit could use the server, {advice}, or name one origin")
        if origin != "*" and not ORIGIN.fullmatch(origin):
            raise LatentloomError(f"{origin!r} is not an origin, such as http://localhost:3000")


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.method == "OPTIONS" and _is_allowed(request, request.headers.get("Origin", "")):
        return web.Response(status=204, headers=PREFLIGHT)  # a browser sends no token with this question
    if token := site_of(request).token:
        if page.is_wanted_by(request):  # it holds no secret, and is what asks for the token
            return await handler(request)
        # A browser cannot put a header on a WebSocket or an <img>, hence the query.
        scheme, _, sent = request.headers.get("Authorization", "").partition(" ")
        sent = sent if scheme.lower() == "bearer" else request.query.get("token", "")
        if not hmac.compare_digest(ascii(sent), ascii(token)):
            advice = "send the server's token, as `Authorization: Bearer TOKEN` or `?token=TOKEN`"
            raise web.HTTPUnauthorized(text=advice, headers={"WWW-Authenticate": "Bearer"})
    elif not _is_loopback(_host_name(request.host)):
        # Else any site could point its own name at 127.0.0.1, and its pages would count as ours.
        raise web.HTTPForbidden(text="without a token, the server answers only to localhost")
    if _is_from_another_site(request) and not _is_allowed(request, _origin_of(request)):
        raise web.HTTPForbidden(text="another site's page may use this server only if --allow-origin names it")
    return await handler(request)


async def share_with_allowed_origin(request: web.Request, response: web.StreamResponse) -> None:
    """Called as a reply's headers leave, which for a stream is before any middleware sees it."""
    if site_of(request).origins:
        response.headers.add("Vary", "Origin")
    if _is_allowed(request, origin := request.headers.get("Origin", "")):
        response.headers.update({"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "*"})


def _is_allowed(request: web.Request, origin: str) -> bool:
    is_sound = origin == "null" or (origin.isascii() and ORIGIN.fullmatch(origin))
    return bool(is_sound) and not site_of(request).origins.isdisjoint({origin, "*"})


def _origin_of(request: web.Request) -> str:
    """An <img> names its page only as the referrer, if at all."""
    referrer = ORIGIN.match(request.headers.get("Referer", ""))
    return request.headers.get("Origin") or (referrer[0] if referrer else "null")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()


def _is_from_another_site(request: web.Request) -> bool:
    if origin := request.headers.get("Origin"):
        return origin.partition("://")[2].lower() != request.host.lower()
    is_followed_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    return request.headers.get("Sec-Fetch-Site") == "cross-site" and not is_followed_link
