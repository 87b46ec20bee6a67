"""The real dispatcher against round-robin, on simulated workers and time.

python benchmarks/dispatching.py

Jobs arrive at random, and want the model of rank n with a weight of 1/n. A worker keeps its latest models.
"""

import argparse
import heapq
import itertools
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from latentloom.engine.jobs.dispatch import Dispatcher, Seat, Ticket
from latentloom.engine.jobs.needs import Needs


class Arrival(NamedTuple):
    time: float
    model: int
    seconds: float


@dataclass
class Tally:
    """The workers' models, and what became of each job."""

    options: argparse.Namespace
    held: dict[int, list[int]] = field(default_factory=dict)
    waits: list[float] = field(default_factory=list)
    loads: int = 0
    end: float = 0

    def run(self, worker: int, job: Arrival, now: float) -> float:
        """When it ends."""
        held = self.held.get(worker, [])
        must_load = job.model not in held
        self.held[worker] = [*(model for model in held if model != job.model), job.model][-self.options.held :]
        self.loads += must_load
        self.waits.append(now - job.time)
        end = now + must_load * self.options.load_seconds + job.seconds
        self.end = max(self.end, end)
        return end


def round_robin(jobs: list[Arrival], tally: Tally) -> None:
    """Each job to the next worker in turn, busy or not."""
    free_at = [0.0] * tally.options.workers
    for worker, job in zip(itertools.cycle(range(len(free_at))), jobs):
        free_at[worker] = tally.run(worker, job, max(job.time, free_at[worker]))


def next_free(jobs: list[Arrival], tally: Tally) -> None:
    """One queue, and each job to the worker that has been free the longest."""
    free_at = [(0.0, worker) for worker in range(tally.options.workers)]
    for job in jobs:
        since, worker = free_at[0]
        heapq.heapreplace(free_at, (tally.run(worker, job, max(job.time, since)), worker))


def ours(jobs: list[Arrival], tally: Tally) -> None:
    dispatcher, seats = Dispatcher(), [Seat() for _ in range(tally.options.workers)]
    numbers = {seat: number for number, seat in enumerate(seats)}
    for seat in seats:
        dispatcher.join(seat)
    events = [(job.time, "arrives", serial) for serial, job in enumerate(jobs)]
    while events:
        now, what, number = heapq.heappop(events)
        if what == "arrives":
            models = frozenset({f"checkpoints/{jobs[number].model}"})
            results = frozenset(f"{step} {number}" for step in ("prompt", "sample", "decode"))
            dispatcher.add(Ticket(str(number), number, number, Needs(models, models, results)))
        else:
            dispatcher.release(seats[number])
        while choice := dispatcher.choose():
            dispatcher.start(*choice)
            worker = numbers[choice[1]]
            heapq.heappush(events, (tally.run(worker, jobs[choice[0].serial], now), "is free", worker))


POLICIES: dict[str, Callable[[list[Arrival], Tally], None]] = {
    "Round-robin": round_robin,
    "Next free worker": next_free,
    "Ours": ours,
}


def arrivals(options: argparse.Namespace, demand: float) -> list[Arrival]:
    dice, rate = random.Random(0), demand * options.workers / options.job_seconds
    times = itertools.accumulate(dice.expovariate(rate) for _ in range(options.jobs))
    models = dice.choices(range(options.models), [1 / rank for rank in range(1, options.models + 1)], k=options.jobs)
    return [Arrival(*pair, options.job_seconds * dice.uniform(0.5, 1.5)) for pair in zip(times, models, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"workers": 256, "models": 50, "held": 2, "jobs": 50_000, "job-seconds": 5.0, "load-seconds": 8.0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    print("| Demand | Policy | Busy | But for loads | Mean wait | 99th percentile | Longest | Loads | Cost a job |")
    print("|---" * 9 + "|")
    for demand in (0.3, 0.6, 0.9):
        jobs = arrivals(options, demand)
        for name, policy in POLICIES.items():
            start = time.process_time()
            policy(jobs, tally := Tally(options))
            cost, whole = (time.process_time() - start) / len(jobs), options.workers * tally.end
            useful, waits = sum(job.seconds for job in jobs), tally.waits
            shares = f"{(useful + tally.loads * options.load_seconds) / whole:.0%} | {useful / whole:.0%}"
            summary = statistics.fmean(waits), statistics.quantiles(waits, n=100)[-1], max(waits)
            waiting = " | ".join(f"{seconds:,.1f} s" for seconds in summary)
            print(
                f"| {demand:.0%} | {name} | {shares} | {waiting} | {tally.loads:,} | {cost * 1e3:.2f} ms |", flush=True
            )


if __name__ == "__main__":
    main()
