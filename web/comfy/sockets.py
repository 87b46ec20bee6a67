"""The WebSocket, on which ComfyUI's clients follow their jobs."""

import asyncio
import json
import struct
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from aiohttp import WSMsgType, web

from latentloom.engine.events import Event, NodeFinished, NodeStarted, Planned, Progress
from latentloom.engine.jobs.job import Job, State
from latentloom.web.comfy import shapes
from latentloom.web.comfy.information import FEATURES
from latentloom.web.comfy.shapes import Message
from latentloom.web.outbox import Outbox
from latentloom.web.site import site_of

routes = web.RouteTableDef()

JPEG_PREVIEW = struct.pack(">II", 1, 1)  # the kind of message, and the picture's format


@routes.get("/ws")
async def follow(request: web.Request) -> web.WebSocketResponse:
    jobs, client = site_of(request).jobs, request.query.get("clientId") or uuid.uuid4().hex
    socket, outbox = web.WebSocketResponse(compress=False), Outbox(request.transport)
    # Some clients take every binary message for a result, so, as in ComfyUI, previews have to be asked for.
    wants_previews = site_of(request).sends_previews or request.query.get("previews") in ("1", "true")

    def send(kind: str, data: dict[str, Any], is_passing: bool = False) -> None:
        outbox.put(json.dumps({"type": kind, "data": data}), is_passing)

    def status() -> dict[str, Any]:
        return {"status": {"exec_info": {"queue_remaining": jobs.remaining}}}

    def watch(job: Job, news: State | Event) -> None:
        if job.client in (client, None):
            for message in _messages(job, news):
                send(*message, is_passing=isinstance(news, Progress))
            if wants_previews and isinstance(news, Progress) and news.preview:
                outbox.put(JPEG_PREVIEW + news.preview, is_passing=True)
        if isinstance(news, State):
            send("status", status())
            if news.is_final and job.client in (client, None):
                send("executing", {"node": None, "prompt_id": job.id})  # what most clients wait for

    # Watching starts before the handshake ends, so a job submitted right after it is never missed.
    with jobs.watching(watch):
        send("status", status() | {"sid": client})
        for job in jobs.running.values():
            if job.client == client and job.report.current:
                send("executing", _about(job, job.report.current))
        await socket.prepare(request)
        sending = asyncio.create_task(_deliver(outbox, socket))
        try:
            async for message in socket:
                if message.type == WSMsgType.TEXT and '"feature_flags"' in message.data:
                    send("feature_flags", FEATURES)
        finally:
            sending.cancel()
    return socket


async def _deliver(outbox: Outbox, socket: web.WebSocketResponse) -> None:
    with suppress(ConnectionError):
        async for message in outbox:
            await (socket.send_str(message) if isinstance(message, str) else socket.send_bytes(message))


def _messages(job: Job, news: State | Event) -> Iterator[Message]:
    match news:
        case State.RUNNING:
            yield shapes.start(job)
        case State() if news.is_final:
            yield shapes.ending(job)
        case Planned():
            yield shapes.cached(job)
        case NodeStarted(node):
            yield "executing", _about(job, node)
        case Progress(node, done, total) if done:
            counts = {"value": done, "max": total, "prompt_id": job.id}
            ids = {"node_id": node, "display_node_id": node, "real_node_id": node, "parent_node_id": None}
            yield "progress_state", {"prompt_id": job.id, "nodes": {node: {**counts, **ids, "state": "running"}}}
            yield "progress", {**counts, "node": node}
        case NodeFinished(node, _, saved) if saved:
            yield "executed", _about(job, node) | {"output": shapes.output(saved)}


def _about(job: Job, node: str) -> dict[str, Any]:
    return {"node": node, "display_node": node, "prompt_id": job.id}
