"""Putting the routes together and listening."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger

from latentloom.engine import limits
from latentloom.engine.errors import LatentloomError
from latentloom.engine.jobs.service import JobService
from latentloom.web.api.routes import routes as own_routes
from latentloom.web.comfy import files, information, queue, sockets
from latentloom.web.guard import guard, share_with_allowed_origin
from latentloom.web.replies import errors_as_json
from latentloom.web.site import SITE, Site
from latentloom.web.studio import downloads, feed, library, page, planning, schemas, templates, thumbnails

log = logging.getLogger(__name__)

OPEN_FILES = 10_240  # the most that macOS grants

Chore = Callable[[JobService], Awaitable[None]]  # it runs for as long as the server does


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise LatentloomError(f"cannot listen on {host}, port {port}; try another --port ({error})") from None


def application(site: Site, chores: Iterable[Chore]) -> web.Application:
    app = web.Application(middlewares=[errors_as_json, guard], client_max_size=limits.UPLOAD_BYTES)
    app.on_response_prepare.append(share_with_allowed_origin)
    app[SITE] = site
    for route in (*queue.routes, *files.routes, *information.routes, *sockets.routes):
        assert isinstance(route, web.RouteDef)
        app.add_routes(web.route(route.method, prefix + route.path, route.handler) for prefix in ("", "/api"))
    app.add_routes(own_routes)
    for part in (page, schemas, planning, templates, library, downloads, feed, thumbnails):
        app.add_routes(part.routes)
    app[downloads.TRANSFERS] = {}
    app.cleanup_ctx.extend(partial(_supervising, chore) for chore in chores)
    return app


async def _supervising(chore: Chore, app: web.Application) -> AsyncIterator[None]:
    def stop_if_broken(task: asyncio.Task[None]) -> None:
        """A server that could run no job must not go on accepting them. Its queue is safe on disk."""
        if not task.cancelled():
            log.critical("The job service stopped.", exc_info=task.exception())
            signal.raise_signal(signal.SIGINT)  # the one that Windows too lets a program handle

    task = asyncio.ensure_future(chore(app[SITE].jobs))
    task.add_done_callback(stop_if_broken)
    yield
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


def _allow_many_connections() -> None:
    """macOS starts a program with room for 256 open files, and most of Linux with 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not HTTP, and quotes it, token and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


def run(site: Site, chores: Iterable[Chore], listener: socket.socket) -> None:
    server_logger.addFilter(_is_our_fault)
    _allow_many_connections()
    host, port = listener.getsockname()[:2]
    print(f"Latentloom is at http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr, flush=True)
    web.run_app(
        application(site, chores),
        sock=listener,
        backlog=512,
        print=None,
        access_log=None,  # a URL may hold the token
        shutdown_timeout=0.2,
        handler_cancellation=True,
    )
