"""A job, and what is known about it."""

import time
import uuid
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from latentloom.engine.errors import LatentloomError
from latentloom.engine.events import Saved


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


class Refused(LatentloomError):
    """A request that the queue cannot meet. The code is not_found, conflict, queue_full or storage_full."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Order:
    """What was asked for, as JSON texts. It never changes."""

    workflow: str  # in our format, with its inputs set
    prompt: str  # the same in ComfyUI's
    outputs: str  # the ids of its output nodes
    extra: str = "{}"  # ComfyUI's extra_data
    needs: str = field(default="{}", compare=False)  # a Needs, which follows from the workflow and the folders


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    exception_type: str = ""


@dataclass
class Report:
    """What a job has done so far."""

    types: dict[str, str] = field(default_factory=dict)  # of every node that its outputs need
    cached: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # of each node that ran
    saved: dict[str, Saved] = field(default_factory=dict)
    current: str | None = None  # the node that is running, or at which the job stopped
    step: tuple[int, int] | None = None
    losses: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # step and loss, by training node
    notices: list[str] = field(default_factory=list)
    failure: Failure | None = None


@dataclass
class Job:
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    client: str | None = None
    idempotency_key: str | None = None
    sweep: str | None = None
    serial: int = 0  # counts submissions
    number: float = 0  # the lowest runs first
    state: State = State.QUEUED
    created: float = field(default_factory=time.time)
    started: float | None = None
    finished: float | None = None
    crashes: int = 0
    is_cancelling: bool = False
    report: Report = field(default_factory=Report)


@dataclass(frozen=True)
class SweepCell:
    values: dict[str, Any]
    job: str | None  # None where the values were refused
    error: str | None


@dataclass(frozen=True)
class Sweep:
    id: str
    axes: dict[str, list[Any]]
    cells: list[SweepCell]
