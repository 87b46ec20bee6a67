"""Running programs on workers from the command line or Python, through a queue like the server's that nothing keeps."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import TypeVar

from latentloom.engine.errors import Cancelled, LatentloomError
from latentloom.engine.events import Event
from latentloom.engine.jobs.job import Job, State
from latentloom.engine.jobs.needs import Names
from latentloom.engine.jobs.orders import order_for
from latentloom.engine.jobs.service import JobService, Pool
from latentloom.engine.jobs.store import Store
from latentloom.in_turn import Followed, Outcome

log = logging.getLogger(__name__)

T = TypeVar("T")

SECONDS_BETWEEN_CHECKS = 0.1
CHECKS_BEFORE_SAYING_WHY = 100
SECONDS_TO_GATHER = 60.0


class Delegate:
    """The queue runs on a thread of its own. Listeners are called on the caller's."""

    def __init__(self, pool: Pool) -> None:
        self._folder = TemporaryDirectory(prefix="latentloom-", ignore_cleanup_errors=True)
        self._news: SimpleQueue[tuple[Job, State | Event]] = SimpleQueue()
        self._has_gathered = False
        started: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(pool, started)], daemon=True)
        self._thread.start()
        self._wait_for(started)

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._serving.cancel)
            if threading.current_thread() is not self._thread:  # the garbage collector may call from there
                self._thread.join()
        self._folder.cleanup()

    def stock(self) -> Names:
        """What the workers have, once all those that there is room for have said."""
        crew, deadline = self._jobs.crew, time.monotonic() + SECONDS_TO_GATHER
        while not self._has_gathered and not 0 < crew.expected <= len(crew.members) and time.monotonic() < deadline:
            self._check()
            time.sleep(SECONDS_BETWEEN_CHECKS)
        if not (self._has_gathered or crew.members):
            log.warning("No worker came in %d seconds, so only this machine's models are known.", SECONDS_TO_GATHER)
        self._has_gathered = True
        return crew.stock

    def run(self, runs: Sequence[Followed], is_cancelled: Callable[[], bool]) -> list[Outcome]:
        """One that fails does so alone."""
        orders = [(Job(), order_for(program)) for program, _ in runs]
        listeners = {job.id: listener for (job, _), (_, listener) in zip(orders, runs, strict=True)}
        outcomes: dict[str, Outcome] = {}
        try:
            self._call(lambda: [self._jobs.submit(job, order) for job, order in orders])
            while len(outcomes) < len(orders):
                job, news = self._next_news(is_cancelled)
                if job.id in listeners and not isinstance(news, State):
                    listeners[job.id](news)
                elif job.id in listeners and news in (State.DONE, State.FAILED):
                    failure = job.report.failure
                    outcomes[job.id] = LatentloomError(failure.message) if failure else job.report.saved
        finally:
            self._call(lambda: self._clear(listeners.keys() - outcomes.keys()))
        return [outcomes[job_id] for job_id in listeners]

    def _next_news(self, is_cancelled: Callable[[], bool]) -> tuple[Job, State | Event]:
        for check in count(1):
            if is_cancelled():
                break
            with suppress(Empty):
                return self._news.get(timeout=SECONDS_BETWEEN_CHECKS)
            self._check()
            if check == CHECKS_BEFORE_SAYING_WHY and (hindrance := self._call(self._jobs.hindrance)):
                log.warning("The run is %s.", hindrance)
        raise Cancelled

    def _clear(self, unfinished: Iterable[str]) -> None:
        self._jobs.cancel(*filter(None, map(self._jobs.find, unfinished)))
        self._jobs.store.forget(self._jobs.store.finished_ids(-1, 0))

    async def _serve(self, pool: Pool, started: Future[None]) -> None:
        with closing(Store(Path(self._folder.name, "jobs.db"))) as store:
            self._loop, self._jobs = asyncio.get_running_loop(), JobService(store)
            self._serving = asyncio.ensure_future(pool(self._jobs))
            with self._jobs.watching(lambda job, news: self._news.put((job, news))), suppress(asyncio.CancelledError):
                started.set_result(None)
                await self._serving

    def _call(self, function: Callable[[], T]) -> T:
        """On the queue's thread."""

        async def call() -> T:
            return function()

        self._check()
        return self._wait_for(asyncio.run_coroutine_threadsafe(call(), self._loop))

    def _wait_for(self, future: Future[T]) -> T:
        while not wait([future], SECONDS_BETWEEN_CHECKS).done:
            self._check()
        return future.result()

    def _check(self) -> None:
        if not self._thread.is_alive():
            raise LatentloomError("the workers' queue has stopped")
