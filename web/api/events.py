"""One job's news, as server-sent events."""

import base64
import json
from contextlib import suppress

from aiohttp import web

from latentloom.engine.events import Event, NodeFinished, Progress
from latentloom.engine.jobs.job import Job, State
from latentloom.engine.jobs.service import JobService
from latentloom.web.api.views import job_view, output_views, progress_view
from latentloom.web.outbox import Outbox


async def stream(request: web.Request, jobs: JobService, followed: Job) -> web.StreamResponse:
    outbox = Outbox(request.transport)

    def send(name: str, data: str, is_passing: bool = False) -> None:
        outbox.put(f"event: {name}\ndata: {data}\n\n", is_passing)

    def watch(job: Job, news: State | Event) -> None:
        if isinstance(news, State):
            send("status", job_view(job, jobs).model_dump_json())
            if news.is_final:
                outbox.close()
            return
        send("progress", progress_view(job.report).model_dump_json(), is_passing=True)
        if isinstance(news, Progress) and news.preview:
            picture = {"content_type": "image/jpeg", "data_base64": base64.b64encode(news.preview).decode()}
            send("preview", json.dumps({"node_id": news.node, **picture}), is_passing=True)
        if isinstance(news, Progress) and news.loss is not None:
            send("loss", json.dumps({"node_id": news.node, "step": news.done, "loss": news.loss}), is_passing=True)
        if isinstance(news, NodeFinished) and news.saved:
            for output in output_views(news.node, news.saved):
                send("output", output.model_dump_json())

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    with jobs.watching(watch, followed.id), suppress(ConnectionError):
        watch(followed, followed.state)
        await response.prepare(request)
        if request.method != "HEAD":
            async for message in outbox:
                await response.write(str(message).encode())
    return response
