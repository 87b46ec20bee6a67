"""What the server and a worker say to each other."""

from dataclasses import dataclass

from latentloom.engine.events import Event
from latentloom.engine.explain import Verdict
from latentloom.engine.jobs.job import Failure, State
from latentloom.engine.jobs.needs import Names
from latentloom.engine.node import Hardware

# To a worker


@dataclass(frozen=True)
class Run:
    job: str
    workflow: str
    extra: str
    inputs: Names
    typed: Names
    already_saved: Names  # output nodes whose files an earlier attempt delivered
    is_alone: bool  # it overlaps and batches with no other job, so that a further crash is its own


@dataclass(frozen=True)
class Cancel:
    job: str


@dataclass(frozen=True)
class Upcoming:
    """The answer to LookingAhead: jobs that will come to this worker."""

    runs: list[Run]


@dataclass(frozen=True)
class Release:
    """Free models and cached results, once no job is running."""


@dataclass(frozen=True)
class Describe:
    """Asks what the worker computes on."""


@dataclass(frozen=True)
class Explain:
    """Asks what a workflow would run. It is answered at once, even while a job runs."""

    number: int
    workflow: str


# From a worker


@dataclass(frozen=True)
class Ready:
    stock: Names | None  # None where it shares the server's folders


@dataclass(frozen=True)
class Restocked:
    stock: Names


@dataclass(frozen=True)
class Happened:
    job: str
    event: Event


@dataclass(frozen=True)
class LookingAhead:
    """The running job could share a batch with others."""


@dataclass(frozen=True)
class Computed:
    """The job has only its files left to write, so the worker can take the next."""

    job: str


@dataclass(frozen=True)
class Ended:
    job: str
    state: State
    failure: Failure | None = None
    needs_restart: bool = False


@dataclass(frozen=True)
class Described:
    hardware: list[Hardware]


@dataclass(frozen=True)
class Explained:
    number: int
    verdicts: list[Verdict] | None  # None if the workflow cannot be planned
