"""Which waiting job goes to which free worker. It does no I/O, so that a simulation can drive it."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count, islice
from operator import attrgetter
from typing import NamedTuple, TypeVar

from latentloom.engine.jobs.needs import Names, Needs

T = TypeVar("T")

OVERTAKES_PER_WORKER = 4  # how often a job may be passed over, for each worker but the first
MOST_PROMISED = 7
MODEL_SETS_REMEMBERED = 3
RESULTS_REMEMBERED = 512

_place = attrgetter("number", "serial")


@dataclass(eq=False)
class Ticket:
    """A waiting job."""

    job: str
    number: float
    serial: int
    needs: Needs
    overtaken: int = 0
    promised_to: "Seat | None" = None


class Warmth(NamedTuple):
    """How much of a job's work a worker is spared. More is better, and earlier fields count first."""

    has_every_result: bool
    models: int  # from MODEL_SETS_REMEMBERED, if its last job used them, down to 0
    results: int


@dataclass(eq=False)
class Seat:
    """A worker, and what it is likely to hold after the jobs that it was given."""

    stock: Names | None = None  # None where it shares the server's folders
    models: list[Names] = field(default_factory=list)  # the latest last
    results: list[str] = field(default_factory=list)  # likewise
    last_turn: int = 0
    _result_set: Names = frozenset()

    def has(self, required: Names) -> bool:
        return self.stock is None or required <= self.stock

    def can_take(self, ticket: Ticket) -> bool:
        return ticket.promised_to in (None, self) and self.has(ticket.needs.required)

    def warmth(self, needs: Needs) -> Warmth:
        results = len(needs.results & self._result_set)
        age = next((age for age, held in enumerate(reversed(self.models)) if needs.models <= held), None)
        models = 0 if age is None else MODEL_SETS_REMEMBERED - age
        return Warmth(0 < results == len(needs.results), models, results)

    def remember(self, needs: Needs) -> None:
        self.models = _latest(self.models, [needs.models] if needs.models else [], MODEL_SETS_REMEMBERED)
        self.results = _latest(self.results, needs.results, RESULTS_REMEMBERED)
        self._result_set = frozenset(self.results)

    def forget(self) -> None:
        self.models, self.results, self._result_set = [], [], frozenset()


def _latest(old: list[T], new: Iterable[T], most: int) -> list[T]:
    added = dict.fromkeys(new)
    return [*(item for item in old if item not in added), *added][-most:]


class Dispatcher:
    """No worker rests while there is a job that it can take. With one worker, jobs start strictly in order."""

    def __init__(self) -> None:
        self.queue: list[Ticket] = []
        self.seats: set[Seat] = set()
        self.free: dict[Seat, None] = {}  # an ordered set
        self._by_job: dict[str, Ticket] = {}
        self._turns = count(1)

    @property
    def patience(self) -> int:
        return OVERTAKES_PER_WORKER * (len(self.seats) - 1)

    def add(self, ticket: Ticket) -> None:
        self._by_job[ticket.job] = ticket
        insort(self.queue, ticket, key=_place)

    def remove(self, job: str) -> None:
        del self.queue[self._index(self._by_job.pop(job))]

    def renumber(self, numbers: Mapping[str, float]) -> None:
        for ticket in self.queue:
            ticket.number = numbers[ticket.job]
        self.queue.sort(key=_place)

    def position(self, job: str) -> int | None:
        return self._index(self._by_job[job]) if job in self._by_job else None

    def missing_for(self, job: str) -> Names:
        """What a waiting job needs that the best stocked worker lacks."""
        required = self._by_job[job].needs.required
        if any(seat.has(required) for seat in self.seats):
            return frozenset()
        return min((required.difference(seat.stock or ()) for seat in self.seats), key=len, default=frozenset())

    def join(self, seat: Seat) -> None:
        self.seats.add(seat)
        self.release(seat)

    def release(self, seat: Seat) -> None:
        if seat in self.seats:
            self.free[seat] = None

    def leave(self, seat: Seat) -> None:
        self.seats.discard(seat)
        self.free.pop(seat, None)
        self._take_back_promises(seat)

    def restock(self, seat: Seat, stock: Names) -> None:
        seat.stock = stock
        self._take_back_promises(seat)

    def choose(self) -> tuple[Ticket, Seat] | None:
        """The first job picks among several free workers; a lone free worker picks among the first jobs."""
        hopeless: set[tuple[Names, Seat | None]] = set()
        for index, first in enumerate(self.queue if self.free else ()):
            if (kind := (first.needs.required, first.promised_to)) in hopeless:
                continue
            if not (able := [seat for seat in self.free if seat.can_take(first)]):
                hopeless.add(kind)
                continue
            seat = max(able, key=lambda seat: (seat.warmth(first.needs), -seat.last_turn))
            is_put_forward = first.number < first.serial
            if len(able) > 1 or is_put_forward or first.overtaken >= self.patience:
                return first, seat
            return self._best_for(seat, self.queue[index : index + self.patience + 1]), seat
        return None

    def start(self, ticket: Ticket, seat: Seat) -> None:
        for passed in self.queue[: self._index(ticket)]:
            passed.overtaken += 1
        self.remove(ticket.job)
        del self.free[seat]
        seat.remember(ticket.needs)
        seat.last_turn = next(self._turns)

    def promise(self, seat: Seat) -> list[Ticket]:
        """Set aside, for a worker that batches, its share of the first jobs that use the models of its present one."""
        near = self.queue[: (MOST_PROMISED + 1) * len(self.seats)]
        alike = [ticket for ticket in near if ticket.needs.models in seat.models[-1:]]
        promised = [ticket for ticket in alike if ticket.promised_to is seat]
        share = min(MOST_PROMISED, len(alike) // len(self.seats))
        open_to_it = (ticket for ticket in alike if not ticket.promised_to and seat.can_take(ticket))
        promised += islice(open_to_it, max(0, share - len(promised)))
        for ticket in promised:
            ticket.promised_to = seat
        return promised

    def _best_for(self, seat: Seat, tickets: list[Ticket]) -> Ticket:
        """One that needs no other model; or else one that no other worker is set up for; or else the first."""
        possible = []
        for ticket in filter(seat.can_take, tickets):
            if ticket.promised_to or not ticket.needs.models or ticket.needs.models in seat.models[-1:]:
                return ticket
            possible.append(ticket)
        in_use = {other.models[-1] for other in self.seats if other.models}
        return max(possible, key=lambda ticket: (seat.warmth(ticket.needs), ticket.needs.models not in in_use))

    def _take_back_promises(self, seat: Seat) -> None:
        for ticket in self.queue:
            if ticket.promised_to is seat:
                ticket.promised_to = None

    def _index(self, ticket: Ticket) -> int:
        return bisect_left(self.queue, _place(ticket), key=_place)
