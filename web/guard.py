"""Who may talk to the server."""

import hmac
import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler

from latentloom.web.site import site_of
from latentloom.web.studio import page


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if token := site_of(request).token:
        if page.is_wanted_by(request):  # it holds no secret, and is what asks for the token
            return await handler(request)
        # A browser cannot put a header on a WebSocket or an <img>, hence the query.
        scheme, _, sent = request.headers.get("Authorization", "").partition(" ")
        sent = sent if scheme.lower() == "bearer" else request.query.get("token", "")
        if not hmac.compare_digest(ascii(sent), ascii(token)):
            advice = "send the server's token, as `Authorization: Bearer TOKEN` or `?token=TOKEN`"
            raise web.HTTPUnauthorized(text=advice, headers={"WWW-Authenticate": "Bearer"})
    elif not is_loopback(_host_name(request.host)):
        # Else any site could point its own name at 127.0.0.1, and its pages would count as ours.
        raise web.HTTPForbidden(text="without a token, the server answers only to localhost")
    if _is_from_another_site(request):
        raise web.HTTPForbidden(text="another site's page may not use this server")
    return await handler(request)


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()


def _is_from_another_site(request: web.Request) -> bool:
    if origin := request.headers.get("Origin"):
        return origin.partition("://")[2].lower() != request.host.lower()
    is_followed_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    return request.headers.get("Sec-Fetch-Site") == "cross-site" and not is_followed_link
