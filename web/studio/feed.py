"""The state of the queue, sent over a WebSocket whenever it changes.

Each message is the whole present state, so a page that is slow or has reconnected needs nothing that it missed.
"""

import asyncio
import base64
import json
from collections import deque
from contextlib import suppress
from itertools import islice

from aiohttp import web

from latentloom.engine.events import Event, Progress
from latentloom.engine.jobs.job import Job, State
from latentloom.engine.jobs.service import JobService
from latentloom.web.api.views import job_view
from latentloom.web.site import site_of

routes = web.RouteTableDef()

SECONDS_BETWEEN_MESSAGES = 0.05
RUNNING_LISTED = 32
QUEUED_LISTED = 100
ENDED_LISTED = 200


class Feed:
    def __init__(self, jobs: JobService) -> None:
        self.jobs, self.has_news = jobs, asyncio.Event()
        self._ended: deque[Job] = deque(maxlen=ENDED_LISTED)  # since the last message
        self._previews: dict[str, bytes] = {}  # likewise, by job

    def watch(self, job: Job, news: State | Event) -> None:
        if isinstance(news, Progress) and news.preview:
            self._previews[job.id] = news.preview
        elif isinstance(news, State) and news.is_final and job.started:
            self._ended.append(job)
        self.has_news.set()

    async def send_to(self, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while True:
                self.has_news.clear()
                await socket.send_str(self._take_message())
                await asyncio.sleep(SECONDS_BETWEEN_MESSAGES)
                await self.has_news.wait()

    def _take_message(self) -> str:
        jobs, queue = self.jobs, self.jobs.dispatcher.queue
        running = [*islice(jobs.running.values(), RUNNING_LISTED)]
        previews = {job.id: self._previews[job.id] for job in running if job.id in self._previews}
        message = {
            "paused": jobs.is_paused,
            "running": [job_view(job, jobs).model_dump(mode="json") for job in running],
            "queued": [ticket.job for ticket in queue[:QUEUED_LISTED]],
            "waiting": len(queue),
            "hindrance": jobs.hindrance(),
            "ended": [job_view(job, jobs).model_dump(mode="json") for job in self._ended],
            "previews": {job_id: base64.b64encode(preview).decode() for job_id, preview in previews.items()},
        }
        self._ended.clear()
        self._previews.clear()
        return json.dumps(message)


@routes.get("/studio/feed")
async def follow(request: web.Request) -> web.WebSocketResponse:
    socket, jobs = web.WebSocketResponse(heartbeat=20, compress=False), site_of(request).jobs
    await socket.prepare(request)
    feed = Feed(jobs)
    with jobs.watching(feed.watch):
        jobs.queue_watchers.add(feed.has_news.set)
        sending = asyncio.create_task(feed.send_to(socket))
        try:
            async for _ in socket:  # the page says nothing, but reading is what notices that it has gone
                pass
        finally:
            jobs.queue_watchers.discard(feed.has_news.set)
            sending.cancel()
    return socket
