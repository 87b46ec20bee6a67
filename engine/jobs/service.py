"""The job service that both HTTP APIs are thin over. A change is stored before anyone hears of it."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

from latentloom.engine import limits
from latentloom.engine.errors import brief
from latentloom.engine.events import Event, NodeFinished, NodeStarted, Planned, Progress
from latentloom.engine.explain import Verdict
from latentloom.engine.jobs.job import Failure, Job, Order, Refused, Report, State, Sweep
from latentloom.engine.jobs.messages import Cancel, Describe, Described, Ended, Explain, Explained, Ready, Release, Run
from latentloom.engine.jobs.process import WorkerProcess
from latentloom.engine.jobs.store import Store
from latentloom.engine.jobs.worker import Worker
from latentloom.engine.node import Hardware

log = logging.getLogger(__name__)

ATTEMPTS = 3
LOSSES_KEPT = 400  # for each node
SECONDS_TO_HEED_CANCEL = 30.0  # after which the worker is killed
SECONDS_BEFORE_RETRY = 1.0
SECONDS_TO_DESCRIBE = 10.0
SECONDS_TO_EXPLAIN = 60.0  # the first answer may have to wait for torch to be imported

# Told of a job's new state, or of an event in its run.
Watcher = Callable[[Job, State | Event], None]


class JobService:
    def __init__(self, store: Store, make_worker: Callable[[], Worker]) -> None:
        self.store, self._make_worker = store, make_worker
        self.running: Job | None = None
        self.is_paused = store.flag("paused")
        self.totals: Counter[str] = Counter()  # since the server started
        self._worker: WorkerProcess | None = None  # None until it is ready
        self._hardware: list[Hardware] = []
        self._is_ready, self._is_described = asyncio.Event(), asyncio.Event()
        self._watchers: list[Watcher] = []
        self.queue_watchers: set[Callable[[], None]] = set()  # told when the queue is paused, resumed or reordered
        self._questions: dict[int, asyncio.Future[list[Verdict] | None]] = {}
        self._question_numbers = count()
        for job in store.newest(-1, State.RUNNING):  # left by a server that stopped
            store.save(_ended(job, State.CANCELLED) if job.is_cancelling else _requeued(job))

    @property
    def has_worker(self) -> bool:
        return self._worker is not None

    @property
    def remaining(self) -> int:
        return self.store.count(State.QUEUED) + (self.running is not None)

    @contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def find(self, job_id: str) -> Job | None:
        return self.running if self.running and self.running.id == job_id else self.store.job(job_id)

    def get(self, job_id: str) -> Job:
        if job := self.find(job_id):
            return job
        raise Refused("not_found", f"there is no job {brief(job_id)}")

    def order_of(self, job: Job) -> Order:
        if order := self.store.order(job):
            return order
        raise Refused("not_found", f"there is no job {brief(job.id)}")

    async def finished(self, job_id: str) -> Job:
        if (job := self.get(job_id)).state.is_final:
            return job
        ending: asyncio.Future[Job] = asyncio.get_running_loop().create_future()

        def watch(job: Job, news: State | Event) -> None:
            if job.id == job_id and job.state.is_final and not ending.done():
                ending.set_result(job)

        with self.watching(watch):
            return await ending

    def submit(self, job: Job, order: Order, number: float | None = None, front: bool = False) -> Job:
        """The job as queued; or the earlier one, if the same order was submitted under the same key or id."""
        if earlier := self.find(job.id) or (job.idempotency_key and self.store.with_key(job.idempotency_key)):
            if self.store.order(earlier) != order:
                raise Refused("conflict", f"that key or id was used for a different request, job {earlier.id}")
            return self.get(earlier.id)
        if self.remaining >= limits.QUEUED_JOBS:
            raise Refused("queue_full", f"the queue is at its limit of {limits.QUEUED_JOBS:,} jobs")
        self.store.add(job, order, number, front)
        self._announce(job, job.state)
        self._dispatch()
        return job

    def submit_sweep(self, sweep: Sweep, jobs: Sequence[tuple[Job, Order]]) -> None:
        """All of its jobs are queued, in this order, or none."""
        if self.remaining + len(jobs) > limits.QUEUED_JOBS:
            raise Refused("queue_full", f"the sweep would take the queue past its limit of {limits.QUEUED_JOBS:,} jobs")
        self.store.add_sweep(sweep, jobs)
        for job, _ in jobs:
            self._announce(job, job.state)
        self._dispatch()

    def retry(self, job: Job) -> Job:
        if not job.state.is_final:
            raise Refused("conflict", f"job {job.id} is still {job.state}")
        return self.submit(Job(client=job.client), self.order_of(job))

    def cancel(self, *jobs: Job) -> None:
        """A finished job stays as it is."""
        waiting = [_ended(job, State.CANCELLED) for job in jobs if job.state == State.QUEUED]
        self.store.save(*waiting)
        for job in waiting:
            self._announce(job, job.state)
        if (running := self.running) and any(job is running for job in jobs) and not running.is_cancelling:
            running.is_cancelling = True
            if self._worker:
                self._worker.send(Cancel())
            asyncio.get_running_loop().call_later(SECONDS_TO_HEED_CANCEL, self._kill_if_running, running)
            self.store.save(running)

    def move(self, job: Job, position: int) -> None:
        if job.state != State.QUEUED:
            raise Refused("conflict", f"job {job.id} is {job.state}, not queued")
        self.store.move(job, position)
        self._announce_queue()

    def pause(self, is_paused: bool) -> None:
        """A running job finishes; no other starts."""
        self.store.set_flag("paused", is_paused)
        self.is_paused = is_paused
        self._announce_queue()
        self._dispatch()

    def release_memory(self) -> None:
        if self._worker:
            self._worker.send(Release())

    async def hardware(self) -> list[Hardware]:
        """The worker's latest word on it, which only the first call waits for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_TO_DESCRIBE):
                if not self._is_described.is_set():
                    await self._is_ready.wait()
                if self._worker and not (self.running and self._is_described.is_set()):
                    self._worker.send(Describe())
                await self._is_described.wait()
        return self._hardware

    async def explain(self, workflow: str) -> list[Verdict] | None:
        """What the workflow would run now, which only the worker knows. None if it cannot say."""
        number = next(self._question_numbers)
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_TO_EXPLAIN):
                while not self._worker:
                    await self._is_ready.wait()
                self._worker.send(Explain(number, workflow))
                self._questions[number] = asyncio.get_running_loop().create_future()
                return await self._questions[number]
        return None

    async def supervise(self) -> None:
        """Keep a worker alive, until this task is cancelled."""
        while True:
            process = await WorkerProcess.start(self._make_worker)
            try:
                failure = await self._attend(process)
            finally:
                was_ready, self._worker = self.has_worker, None
                self._is_ready.clear()
                for number in list(self._questions):
                    self._answer(number, None)
                ending = await process.stop()
            log.warning("The worker %s; starting another.", "needs a restart" if failure else ending)
            self.totals["worker_restarts"] += 1
            if job := self.running:
                await self._conclude(_after_crash(job, failure or Failure("worker_lost", f"the worker {ending}")))
            if not was_ready:
                await asyncio.sleep(SECONDS_BEFORE_RETRY)

    async def _attend(self, process: WorkerProcess) -> Failure | None:
        """Handle a worker's messages until it dies, or reports a failure that calls for a fresh one."""
        while message := await process.receive():
            job = self.running
            if isinstance(message, Ready):
                self._worker = process
                self._is_ready.set()
            elif isinstance(message, Described):
                self._hardware = message.hardware
                self._is_described.set()
            elif isinstance(message, Explained):
                self._answer(message.number, message.verdicts)
            elif job and isinstance(message, Ended):
                if message.needs_restart:
                    return message.failure
                await self._conclude(_ended(job, message.state, message.failure))
            elif job and isinstance(message, Event):
                _record(job.report, message)
                self._announce(job, message)
            self._dispatch()
        return None

    def _dispatch(self) -> None:
        if self.running or self.is_paused or not self._worker or not (first := self.store.next_queued()):
            return
        job = replace(first, state=State.RUNNING, started=time.time())
        try:
            self.store.save(job)
        except Refused as error:
            log.error("%s", error)
            asyncio.get_running_loop().call_later(SECONDS_BEFORE_RETRY, self._dispatch)
            return
        self.running, order = job, self.order_of(job)
        self._worker.send(Run(order.workflow, order.extra))
        self._announce(job, job.state)

    async def _conclude(self, job: Job) -> None:
        while True:
            try:
                self.store.save(job)
                break
            except Refused as error:
                log.error("%s", error)
                await asyncio.sleep(SECONDS_BEFORE_RETRY)
        self.running = None
        report = job.report
        self.totals.update(nodes_run=len(report.seconds), nodes_cached=len(report.cached))
        self.totals["node_milliseconds"] += round(1000 * sum(report.seconds.values()))
        self._announce(job, job.state)

    def _kill_if_running(self, job: Job) -> None:
        if self.running is job and self._worker:
            self._worker.kill()

    def _answer(self, number: int, verdicts: list[Verdict] | None) -> None:
        if not (question := self._questions.pop(number)).cancelled():
            question.set_result(verdicts)

    def _announce_queue(self) -> None:
        for watcher in self.queue_watchers:
            watcher()

    def _announce(self, job: Job, news: State | Event) -> None:
        for watcher in self._watchers:
            try:
                watcher(job, news)
            except Exception:  # one client's trouble must not stop the queue
                log.exception("A client was not told about job %s.", job.id)


def _record(report: Report, event: Event) -> None:
    match event:
        case Planned(cached, _, types):
            report.cached, report.types = list(cached), dict(types)
        case NodeStarted(node):
            report.current = node
        case Progress(node, done, total, _, loss):
            report.step = (done, total)
            if loss is not None and done % math.ceil(total / LOSSES_KEPT) == 0:
                report.losses.setdefault(node, []).append((done, loss))
        case NodeFinished(node, seconds, saved):
            report.seconds[node], report.current, report.step = round(seconds, 6), None, None
            if saved:
                report.saved[node] = saved


def _ended(job: Job, state: State, failure: Failure | None = None) -> Job:
    return replace(job, state=state, finished=time.time(), report=replace(job.report, failure=failure))


def _requeued(job: Job) -> Job:
    return replace(job, state=State.QUEUED, started=None, report=Report(notices=job.report.notices))


def _after_crash(job: Job, failure: Failure) -> Job:
    job = replace(job, crashes=job.crashes + 1)
    if job.is_cancelling:
        return _ended(job, State.CANCELLED)
    if job.crashes < ATTEMPTS:
        return _requeued(job)
    return _ended(job, State.FAILED, replace(failure, message=f"{failure.message} (tried {ATTEMPTS} times)"))
