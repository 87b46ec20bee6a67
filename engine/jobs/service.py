"""The job service that both HTTP APIs are thin over. A change is stored before anyone hears of it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from latentloom.engine import limits
from latentloom.engine.errors import brief
from latentloom.engine.events import Event
from latentloom.engine.jobs import messages as m
from latentloom.engine.jobs.changes import after_crash, ended, record, requeued
from latentloom.engine.jobs.crew import Crew, Link, Member
from latentloom.engine.jobs.dispatch import Dispatcher, Ticket
from latentloom.engine.jobs.job import Failure, Job, Order, Refused, State, Sweep
from latentloom.engine.jobs.needs import Needs
from latentloom.engine.jobs.store import Store

log = logging.getLogger(__name__)

SECONDS_TO_HEED_CANCEL = 30.0  # after which the worker is killed
SECONDS_BEFORE_RETRY = 1.0

# Told of a job's new state, or of an event in its run.
Watcher = Callable[[Job, State | Event], None]
# Starts workers and has the service attend to each, until it is cancelled.
Pool = Callable[["JobService"], Awaitable[None]]


class JobService:
    def __init__(self, store: Store) -> None:
        self.store, self.crew, self.dispatcher = store, Crew(), Dispatcher()
        self.running: dict[str, Job] = {}  # by id, in the order in which they started
        self.is_paused = store.flag("paused")
        self.totals: Counter[str] = Counter()  # since the server started
        self.queue_watchers: set[Callable[[], None]] = set()  # told when the queue is paused, resumed or reordered
        self._watchers: dict[str | None, list[Watcher]] = {}
        self.members_by_job: dict[str, Member] = {}
        self._retry: asyncio.TimerHandle | None = None  # of a dispatch that could not be stored
        for job in list(store.newest(State.RUNNING)):  # left by a server that stopped
            store.save(ended(job, State.CANCELLED) if job.is_cancelling else requeued(job))
        for job_id, number, serial, needs in store.queued_needs():
            self.dispatcher.add(Ticket(job_id, number, serial, Needs.parse(needs)))

    @property
    def remaining(self) -> int:
        return len(self.dispatcher.queue) + len(self.running)

    @property
    def computing(self) -> list[Job]:
        """The running jobs, without those that have only their files left to write."""
        return [job for job in self.running.values() if self.members_by_job[job.id].computing == job.id]

    @contextmanager
    def watching(self, watcher: Watcher, job_id: str | None = None) -> Iterator[None]:
        """One job, or all."""
        self._watchers.setdefault(job_id, []).append(watcher)
        try:
            yield
        finally:
            self._watchers[job_id].remove(watcher)
            if not self._watchers[job_id]:
                del self._watchers[job_id]

    def find(self, job_id: str) -> Job | None:
        return self.running.get(job_id) or self.store.job(job_id)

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
            if job.state.is_final and not ending.done():
                ending.set_result(job)

        with self.watching(watch, job_id):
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
        self._enqueue(job, order)
        self._dispatch()
        return job

    def submit_sweep(self, sweep: Sweep, jobs: Sequence[tuple[Job, Order]]) -> None:
        """All of its jobs are queued, in this order, or none."""
        if self.remaining + len(jobs) > limits.QUEUED_JOBS:
            raise Refused("queue_full", f"the sweep would take the queue past its limit of {limits.QUEUED_JOBS:,} jobs")
        self.store.add_sweep(sweep, jobs)
        for job, order in jobs:
            self._enqueue(job, order)
        self._dispatch()

    def retry(self, job: Job) -> Job:
        if not job.state.is_final:
            raise Refused("conflict", f"job {job.id} is still {job.state}")
        return self.submit(Job(client=job.client), self.order_of(job))

    def cancel(self, *jobs: Job) -> None:
        """A finished job stays as it is."""
        waiting = [ended(job, State.CANCELLED) for job in jobs if job.state == State.QUEUED]
        self.store.save(*waiting)
        for job in waiting:
            self.dispatcher.remove(job.id)
            self._announce(job, job.state)
        stopping = [job for job in jobs if job is self.running.get(job.id) and not job.is_cancelling]
        for job in stopping:
            job.is_cancelling = True
            self.members_by_job[job.id].link.send(m.Cancel(job.id))
            asyncio.get_running_loop().call_later(SECONDS_TO_HEED_CANCEL, self._kill_if_running, job)
        self.store.save(*stopping)

    def move(self, job: Job, position: int) -> None:
        if job.state != State.QUEUED:
            raise Refused("conflict", f"job {job.id} is {job.state}, not queued")
        self.store.move(job, position)
        self.dispatcher.renumber(self.store.queued_numbers())
        self._announce_queue()

    def pause(self, is_paused: bool) -> None:
        """A running job finishes; no other starts."""
        self.store.set_flag("paused", is_paused)
        self.is_paused = is_paused
        self._announce_queue()
        self._dispatch()

    def hindrance(self, job_id: str | None = None) -> str | None:
        """Why a queued job waits, if not just for its turn. Without an id, the first one."""
        job_id = job_id or next((ticket.job for ticket in self.dispatcher.queue), "")
        if self.dispatcher.position(job_id) is None:
            return None
        if missing := self.dispatcher.missing_for(job_id):
            return f"waiting for a worker that has {', '.join(sorted(missing))}"
        return None if self.crew.members else "waiting for a worker"

    async def attend(self, link: Link) -> None:
        """Give a worker jobs until it goes, and then queue again what it had."""
        member = Member(link)
        try:
            last_word = await self._listen(member)
        finally:
            was_ready = member.seat in self.crew.members
            self.dispatcher.leave(member.seat)
            self.crew.remove(member)
            ending = await link.stop()
        log.warning("The worker %s %s.", link.name, "needs a restart" if last_word else ending)
        self.totals["worker_restarts"] += 1
        failure = (last_word and last_word.failure) or Failure("worker_lost", f"the worker {ending}")
        for job_id in list(member.jobs):
            await self._conclude(after_crash(self.running[job_id], failure))
        self._dispatch()
        if not was_ready:
            await asyncio.sleep(SECONDS_BEFORE_RETRY)

    async def _listen(self, member: Member) -> m.Ended | None:
        """Handle a worker's messages until it dies, or reports a failure that calls for a fresh one."""
        while message := await member.link.receive():
            match message:
                case m.Happened(job_id, event):
                    record((job := self.running[job_id]).report, event)
                    self._announce(job, event)
                    continue
                case m.Ended(needs_restart=True):
                    return message
                case m.Ended(job_id, state, failure):
                    await self._conclude(ended(self.running[job_id], state, failure))
                    self._free(member, job_id)
                case m.Computed(job_id):
                    self._free(member, job_id)
                case m.LookingAhead():
                    promised = [] if self.is_paused else self.dispatcher.promise(member.seat)
                    member.link.send(m.Upcoming([self._run_for(self.get(one.job), one.needs) for one in promised]))
                case m.Ready(stock):
                    member.seat.stock = stock
                    self.dispatcher.join(member.seat)
                    self.crew.add(member)
                case m.Restocked(stock):
                    self.dispatcher.restock(member.seat, stock)
                    self.crew.note_change(member)
                case m.Described(hardware):
                    member.hardware = hardware
                    self.crew.note_change(member)
                case m.Explained():
                    self.crew.answer(member, message)
            self._dispatch()
        return None

    def _free(self, member: Member, job_id: str) -> None:
        if member.computing == job_id:
            member.computing = None
            self.dispatcher.release(member.seat)

    def _dispatch(self) -> None:
        while not self.is_paused and (choice := self.dispatcher.choose()):
            ticket, seat = choice
            job = replace(self.get(ticket.job), state=State.RUNNING, started=time.time())
            try:
                self.store.save(job)
            except Refused as error:
                log.error("%s", error)
                if self._retry:
                    self._retry.cancel()
                self._retry = asyncio.get_running_loop().call_later(SECONDS_BEFORE_RETRY, self._dispatch)
                return
            self.dispatcher.start(ticket, seat)
            member = self.members_by_job[job.id] = self.crew.members[seat]
            self.running[job.id], member.computing = job, job.id
            member.jobs.append(job.id)
            member.link.send(self._run_for(job, ticket.needs))
            self._announce(job, job.state)

    def _run_for(self, job: Job, needs: Needs) -> m.Run:
        order, saved = self.order_of(job), frozenset(job.report.saved)
        return m.Run(job.id, order.workflow, order.extra, needs.inputs, needs.typed, saved, is_alone=job.crashes > 0)

    def _enqueue(self, job: Job, order: Order) -> None:
        self.dispatcher.add(Ticket(job.id, job.number, job.serial, Needs.parse(order.needs)))
        self._announce(job, job.state)

    async def _conclude(self, job: Job) -> None:
        while True:
            try:
                self.store.save(job)
                break
            except Refused as error:
                log.error("%s", error)
                await asyncio.sleep(SECONDS_BEFORE_RETRY)
        del self.running[job.id]
        self.members_by_job.pop(job.id).jobs.remove(job.id)
        report = job.report
        self.totals.update(nodes_run=len(report.seconds), nodes_cached=len(report.cached))
        self.totals["node_milliseconds"] += round(1000 * sum(report.seconds.values()))
        if job.state == State.QUEUED:
            self._enqueue(job, self.order_of(job))
        else:
            self._announce(job, job.state)

    def _kill_if_running(self, job: Job) -> None:
        if self.running.get(job.id) is job:
            self.members_by_job[job.id].link.kill()

    def _announce_queue(self) -> None:
        for watcher in self.queue_watchers:
            watcher()

    def _announce(self, job: Job, news: State | Event) -> None:
        for watcher in (*self._watchers.get(None, ()), *self._watchers.get(job.id, ())):
            try:
                watcher(job, news)
            except Exception:  # one client's trouble must not stop the queue
                log.exception("A client was not told about job %s.", job.id)
