"""What the server and its worker say to each other, besides the executor's events."""

import pickle
from dataclasses import dataclass

from latentloom.engine.explain import Verdict
from latentloom.engine.jobs.job import Failure, State
from latentloom.engine.node import Hardware

LENGTH_BYTES = 8


@dataclass(frozen=True)
class Run:
    workflow: str
    extra: str


@dataclass(frozen=True)
class Cancel:
    """Applies to the latest Run."""


@dataclass(frozen=True)
class Release:
    """Free models and cached results, once no job is running."""


@dataclass(frozen=True)
class Describe:
    """Asks what the worker computes on."""


@dataclass(frozen=True)
class Described:
    hardware: list[Hardware]


@dataclass(frozen=True)
class Explain:
    """Asks what a workflow would run. It is answered at once, even while a job runs."""

    number: int
    workflow: str


@dataclass(frozen=True)
class Explained:
    number: int
    verdicts: list[Verdict] | None  # None if the workflow cannot be planned


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Ended:
    state: State
    failure: Failure | None = None
    needs_restart: bool = False


def frame(message: object) -> bytes:
    """Pickle is safe here: both ends of the pipe are this program."""
    data = pickle.dumps(message)
    return len(data).to_bytes(LENGTH_BYTES) + data
