"""The worker process: it runs one job at a time for the server at the other end of its standard streams."""

import json
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import BinaryIO

from latentloom.engine import formats
from latentloom.engine.errors import Cancelled, InvalidWorkflow, LatentloomError, NodeFailed
from latentloom.engine.executor import Executor
from latentloom.engine.explain import forecast
from latentloom.engine.folders import Folders
from latentloom.engine.jobs.job import Failure, State
from latentloom.engine.jobs.messages import (
    LENGTH_BYTES,
    Cancel,
    Describe,
    Described,
    Ended,
    Explain,
    Explained,
    Ready,
    Run,
    frame,
)
from latentloom.engine.keys import Recipe
from latentloom.engine.node import Registry
from latentloom.engine.validation import Program, validate

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, registry: Registry, folders: Folders, executor: Executor) -> None:
        self.registry, self.folders, self.executor = registry, folders, executor
        self._last_run: Mapping[str, Recipe] = {}

    def run(self, job: Run, send: Callable[[object], None], is_cancelled: Callable[[], bool]) -> Ended:
        try:
            # Checked again, since files may have gone while the job waited.
            plan = self.executor.prepare(self._program(job.workflow))
            self._last_run = plan.keys.recipes
            if any(step.type.services for step in plan.to_run):
                send(self.describe())  # now, because a request for it would have to wait for the job
            self.executor.run(plan, send, is_cancelled, json.loads(job.extra).get("extra_pnginfo"))
        except Cancelled:
            return Ended(State.CANCELLED)
        except Exception as error:
            return self._failed(error)
        return Ended(State.DONE)

    def explain(self, question: Explain) -> Explained:
        try:
            return Explained(question.number, forecast(self._program(question.workflow), self.executor, self._last_run))
        except Exception:  # a run would fail in the same way, and say why
            return Explained(question.number, None)

    def describe(self) -> Described:
        try:
            return Described([item for service in self.executor.services.values() for item in service.hardware()])
        except LatentloomError as error:
            log.error("%s", error)
            return Described([])

    def _program(self, workflow: str) -> Program:
        return validate(formats.read(json.loads(workflow), self.registry), self.registry, self.folders)

    def _failed(self, error: Exception) -> Ended:
        cause = error.cause if isinstance(error, NodeFailed) else error
        is_unexpected = not isinstance(cause, LatentloomError | ValueError | OSError)
        log.error("A job failed: %s", error, exc_info=cause if is_unexpected else None)
        services = self.executor.services.values()
        needs_restart = isinstance(cause, MemoryError) or any(service.needs_restart(cause) for service in services)
        message = (str(error) or repr(error)).encode(errors="replace").decode()  # it may quote an undecodable path
        code = "invalid_workflow" if isinstance(error, InvalidWorkflow) else "node_failed"
        return Ended(State.FAILED, Failure(code, message, type(cause).__name__), needs_restart)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches us too, but it is the server's to handle
    logging.basicConfig(format="%(message)s")
    incoming, outgoing = _take_streams()
    inbox: SimpleQueue[tuple[object, threading.Event]] = SimpleQueue()
    questions: SimpleQueue[Explain] = SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, inbox, questions), daemon=True).start()
    turn = threading.Lock()

    def send(message: object) -> None:
        try:
            with turn:
                outgoing.write(frame(message))
                outgoing.flush()
        except OSError:
            os._exit(0)

    def answer() -> None:
        while True:
            send(worker.explain(questions.get()))

    make_worker, _ = inbox.get()
    assert callable(make_worker)
    worker: Worker = make_worker()
    threading.Thread(target=answer, daemon=True).start()
    send(Ready())
    while True:
        message, cancelled = inbox.get()
        if isinstance(message, Run):
            send(worker.run(message, send, cancelled.is_set))
        elif isinstance(message, Describe):
            send(worker.describe())
        else:
            worker.executor.release()


def _take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes to ourselves, so that a node's print or input cannot disturb them."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return streams


def _listen(
    incoming: BinaryIO, inbox: SimpleQueue[tuple[object, threading.Event]], questions: SimpleQueue[Explain]
) -> None:
    cancelled = threading.Event()
    try:
        while length := int.from_bytes(incoming.read(LENGTH_BYTES)):
            message = pickle.loads(incoming.read(length))
            if isinstance(message, Cancel):
                cancelled.set()
                continue
            if isinstance(message, Explain):
                questions.put(message)
                continue
            if isinstance(message, Run):
                cancelled = threading.Event()
            inbox.put((message, cancelled))
    finally:
        os._exit(0)  # the pipe closes however the server ends, so no worker outlives it
