"""Running programs one after another in this process, with each one's files written while the next computes."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from latentloom.copies import self_contained
from latentloom.engine.errors import Cancelled, LatentloomError
from latentloom.engine.events import Listener, Saved
from latentloom.engine.executor import Executor
from latentloom.engine.explain import remember
from latentloom.engine.jobs.dispatch import MOST_PROMISED
from latentloom.engine.jobs.worker import plans_of
from latentloom.engine.validation import Program

T = TypeVar("T")
Followed = tuple[Program, Listener]
Outcome = dict[str, Saved] | LatentloomError


def run_in_turn(executor: Executor, runs: Sequence[Followed], is_cancelled: Callable[[], bool]) -> list[Outcome]:
    """One that fails does so alone."""

    def start(place: int) -> Callable[[], dict[str, Saved]]:
        (program, listener), *following = runs[place : place + 1 + MOST_PROMISED]
        plan = executor.prepare(self_contained(program))
        remember(plan, executor.cache.disk)
        return executor.start(plan, listener, is_cancelled, None, lambda: plans_of(executor, (p for p, _ in following)))

    outcomes: list[Outcome] = []
    saving: Future[Outcome] | None = None
    with ThreadPoolExecutor(1) as saver:
        for place in range(len(runs)):
            finish = _attempt(partial(start, place))
            if saving:  # waited for, so that unsaved pictures cannot pile up behind a slow disk
                outcomes.append(saving.result())
                saving = None
            if isinstance(finish, LatentloomError):
                outcomes.append(finish)
            elif place == len(runs) - 1:
                outcomes.append(_attempt(finish))
            else:
                saving = saver.submit(_attempt, finish)
    return outcomes


def _attempt(work: Callable[[], T]) -> T | LatentloomError:
    try:
        return work()
    except Cancelled:
        raise
    except LatentloomError as error:
        return error
