"""Putting the routes together and listening."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from latentloom.engine import limits
from latentloom.engine.errors import LatentloomError
from latentloom.web.api.routes import routes as own_routes
from latentloom.web.comfy import files, information, queue, sockets
from latentloom.web.guard import guard, is_loopback
from latentloom.web.replies import errors_as_json
from latentloom.web.site import SITE, Site
from latentloom.web.studio import downloads, feed, library, page, planning, schemas, templates, thumbnails

log = logging.getLogger(__name__)


def listen(host: str, port: int, token: str) -> socket.socket:
    if not token and not is_loopback(host):
        raise LatentloomError(f"other machines could reach {host!r}, so set a secret with --token or LATENTLOOM_TOKEN")
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=512
        )
    except (OSError, OverflowError) as error:
        raise LatentloomError(f"cannot listen on {host}, port {port}; try another --port ({error})") from None


def application(site: Site) -> web.Application:
    app = web.Application(middlewares=[errors_as_json, guard], client_max_size=limits.UPLOAD_BYTES)
    app[SITE] = site
    for route in (*queue.routes, *files.routes, *information.routes, *sockets.routes):
        assert isinstance(route, web.RouteDef)
        app.add_routes(web.route(route.method, prefix + route.path, route.handler) for prefix in ("", "/api"))
    app.add_routes(own_routes)
    for part in (page, schemas, planning, templates, library, downloads, feed, thumbnails):
        app.add_routes(part.routes)
    app[downloads.TRANSFERS] = {}
    app.cleanup_ctx.append(_supervising)
    return app


async def _supervising(app: web.Application) -> AsyncIterator[None]:
    def stop_if_broken(task: asyncio.Task[None]) -> None:
        """A server that could run no job must not go on accepting them. Its queue is safe on disk."""
        if not task.cancelled():
            log.critical("The job service stopped.", exc_info=task.exception())
            os.kill(os.getpid(), signal.SIGTERM)

    task = asyncio.ensure_future(app[SITE].pool(app[SITE].jobs))
    task.add_done_callback(stop_if_broken)
    yield
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


def run(site: Site, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    print(f"Latentloom is at http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr, flush=True)
    # No access log: a URL may hold the token.
    web.run_app(
        application(site), sock=listener, print=None, access_log=None, shutdown_timeout=0.2, handler_cancellation=True
    )
