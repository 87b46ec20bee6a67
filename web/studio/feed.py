"""The state of the queue, sent over a WebSocket whenever it changes.

Each message is the whole present state, so a page that is slow or has reconnected needs nothing that it missed.
"""

import asyncio
import base64
import json
from collections import deque
from contextlib import suppress

from aiohttp import web

from latentloom.engine.events import Event, Progress
from latentloom.engine.jobs.job import Job, State
from latentloom.engine.jobs.service import JobService
from latentloom.web.api.views import job_view
from latentloom.web.site import site_of

routes = web.RouteTableDef()

SECONDS_BETWEEN_MESSAGES = 0.05
QUEUED_LISTED = 100
ENDED_LISTED = 200


class Feed:
    def __init__(self, jobs: JobService) -> None:
        self.jobs, self.has_news = jobs, asyncio.Event()
        self._ended: deque[Job] = deque(maxlen=ENDED_LISTED)  # since the last message
        self._preview: bytes | None = None  # likewise

    def watch(self, job: Job, news: State | Event) -> None:
        if isinstance(news, Progress):
            self._preview = news.preview or self._preview
        elif isinstance(news, State) and job.started:
            self._preview = None
            if news.is_final:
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
        jobs, queued = self.jobs, self.jobs.store.queued_ids()
        message = {
            "paused": jobs.is_paused,
            "running": jobs.running and job_view(jobs.running, jobs.store).model_dump(mode="json"),
            "queued": queued[:QUEUED_LISTED],
            "waiting": len(queued),
            "ended": [job_view(job, jobs.store).model_dump(mode="json") for job in self._ended],
            "preview": self._preview and base64.b64encode(self._preview).decode(),
        }
        self._ended.clear()
        self._preview = None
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
