"""A worker: it computes one job at a time, and writes that job's files while it computes the next."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from queue import Queue, SimpleQueue

from latentloom.engine import formats
from latentloom.engine.errors import Cancelled, InvalidWorkflow, LatentloomError, NodeFailed
from latentloom.engine.evaluation import Plan
from latentloom.engine.executor import Executor
from latentloom.engine.explain import forecast
from latentloom.engine.folders import Folders
from latentloom.engine.jobs import messages as m
from latentloom.engine.jobs.job import Failure, State
from latentloom.engine.jobs.needs import Names, stock_of
from latentloom.engine.keys import Recipe
from latentloom.engine.node import Registry, Service
from latentloom.engine.validation import Program, validate

log = logging.getLogger(__name__)

SECONDS_BETWEEN_STOCKTAKES = 10.0

Send = Callable[[object], None]


class Inbox:
    """The server's messages, sorted by the thread that waits for them. Putting one never waits."""

    def __init__(self) -> None:
        self.tasks: SimpleQueue[object] = SimpleQueue()
        self.questions: SimpleQueue[m.Explain] = SimpleQueue()
        self.upcoming: SimpleQueue[m.Upcoming] = SimpleQueue()
        self.is_cancelled: dict[str, threading.Event] = {}  # for each job that has not ended

    def put(self, message: object) -> None:
        match message:
            case m.Cancel(job):
                self.is_cancelled.get(job, threading.Event()).set()
            case m.Explain():
                self.questions.put(message)
            case m.Upcoming():
                self.upcoming.put(message)
            case m.Run(job):
                self.is_cancelled[job] = threading.Event()
                self.tasks.put(message)
            case _:
                self.tasks.put(message)


def in_background(work: Callable[[], object]) -> None:
    """A worker that had lost a thread would hold its jobs for ever, so the process ends, and is replaced."""

    def guarded() -> None:
        try:
            work()
        except BaseException:
            log.exception("A worker stopped.")
            os._exit(1)

    threading.Thread(target=guarded, daemon=True).start()


def plans_of(executor: Executor, programs: Iterable[Program]) -> Iterator[Plan]:
    """For a batch, so without those that would first have to download something."""
    for program in programs:
        with suppress(OSError):
            if not program.downloads:
                yield executor.plan(program)


class Worker:
    def __init__(self, registry: Registry, folders: Folders, executor: Executor) -> None:
        self.registry, self.folders, self.executor = registry, folders, executor
        self._last_run: Mapping[str, Recipe] = {}
        self._endings: Queue[Callable[[], None]] = Queue()

    def work(self, inbox: Inbox, send: Send, is_remote: bool = False) -> None:
        """For ever. `send` is called from several threads."""
        stock = stock_of(self.registry, self.folders) if is_remote else None
        send(m.Ready(stock))
        if stock is not None:
            in_background(partial(self._take_stock, stock, send))
        in_background(partial(self._answer, inbox, send))
        in_background(self._end_jobs)
        while True:
            match inbox.tasks.get():
                case m.Run() as run:
                    self._run(run, inbox, send)
                case m.Describe():
                    send(self._describe())
                case m.Release():
                    self.executor.release()
                case Service() as service:
                    with suppress(Exception):  # a run will meet the same, and report it
                        service.warm_up()

    def _run(self, run: m.Run, inbox: Inbox, send: Send) -> None:
        def end(finish: Callable[[], object], error: Exception | None = None) -> None:
            try:
                finish()
            except Exception as late_error:
                error = late_error
            del inbox.is_cancelled[run.job]
            send(self._ending(run.job, error))

        if run.is_alone:
            self._endings.join()
        try:
            finish = self._compute(run, inbox, send)
        except Exception as error:
            self._endings.join()
            end(lambda: None, error)
            return
        self._endings.join()  # so that unsaved pictures cannot pile up behind a slow disk
        if not run.is_alone:
            send(m.Computed(run.job))
        self._endings.put(partial(end, finish))

    def _compute(self, run: m.Run, inbox: Inbox, send: Send) -> Callable[[], object]:
        # Checked again, since files may have gone while the job waited.
        plan = self.executor.prepare(self._program(run.workflow, run.typed))
        plan = replace(plan, to_run=[step for step in plan.to_run if step.id not in run.already_saved])
        self._last_run = plan.keys.recipes
        if any(step.type.services for step in plan.to_run):
            send(self._describe())  # now, because a request for it would have to wait for the job

        @cache
        def promised() -> list[m.Run]:
            send(m.LookingAhead())
            return inbox.upcoming.get().runs

        return self.executor.start(
            plan,
            lambda event: send(m.Happened(run.job, event)),
            inbox.is_cancelled[run.job].is_set,
            json.loads(run.extra).get("extra_pnginfo"),
            lambda: plans_of(self.executor, self._valid_programs([] if run.is_alone else promised())),
        )

    def _valid_programs(self, runs: list[m.Run]) -> Iterator[Program]:
        for run in runs:
            with suppress(InvalidWorkflow):  # it will say so in its turn
                yield self._program(run.workflow, run.typed)

    def _end_jobs(self) -> None:
        while True:
            self._endings.get()()
            self._endings.task_done()

    def _answer(self, inbox: Inbox, send: Send) -> None:
        """Someone who asks is about to run it, so the services that it will need get ready."""
        warmed: set[type] = set()
        while question := inbox.questions.get():
            try:
                verdicts = forecast(self._program(question.workflow), self.executor, self._last_run)
            except Exception:  # a run would fail in the same way, and say why
                verdicts = None
            send(m.Explained(question.number, verdicts))
            needed = {kind for one in verdicts or () if one.runs for kind in self.registry[one.node_type].services}
            for kind in needed - warmed:
                inbox.tasks.put(self.executor.services[kind])
            warmed |= needed

    def _take_stock(self, known: Names, send: Send) -> None:
        while True:
            time.sleep(SECONDS_BETWEEN_STOCKTAKES)
            if (stock := stock_of(self.registry, self.folders)) != known:
                send(m.Restocked(known := stock))

    def _describe(self) -> m.Described:
        try:
            return m.Described([item for service in self.executor.services.values() for item in service.hardware()])
        except LatentloomError as error:
            log.error("%s", error)
            return m.Described([])

    def _program(self, workflow: str, typed: Names = frozenset()) -> Program:
        graph = formats.read(json.loads(workflow), self.registry)
        return validate(graph, self.registry, replace(self.folders, typed=typed))

    def _ending(self, job: str, error: Exception | None) -> m.Ended:
        if error is None or isinstance(error, Cancelled):
            return m.Ended(job, State.CANCELLED if error else State.DONE)
        cause = error.cause if isinstance(error, NodeFailed) else error
        is_unexpected = not isinstance(cause, LatentloomError | ValueError | OSError)
        log.error("A job failed: %s", error, exc_info=cause if is_unexpected else None)
        services = self.executor.services.values()
        needs_restart = isinstance(cause, MemoryError) or any(service.needs_restart(cause) for service in services)
        message = (str(error) or repr(error)).encode(errors="replace").decode()  # it may quote an undecodable path
        code = "invalid_workflow" if isinstance(error, InvalidWorkflow) else "node_failed"
        return m.Ended(job, State.FAILED, Failure(code, message, type(cause).__name__), needs_restart)
