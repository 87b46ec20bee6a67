"""Running a task together with the alike ones of the jobs that follow."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from latentloom.engine.errors import NodeFailed
from latentloom.engine.evaluation import Evaluation, Plan
from latentloom.engine.graph import sources_first
from latentloom.engine.keys import Recipe
from latentloom.engine.node import Task
from latentloom.engine.validation import Step


class Member(NamedTuple):
    run: Evaluation
    step: Step
    task: Task[Any]


def run_in_batch(leader: Member, upcoming: Callable[[], Iterable[Plan]]) -> Any:
    """The leader's result. The others' go to the cache."""
    room, taken = leader.task.room, {leader.run.plan.keys.of[leader.step.id]}
    others: list[Member] = []
    for plan in upcoming() if room else ():
        for step in _alike_steps(leader, plan):
            if len(others) < room and (key := plan.keys.of[step.id]) not in taken:
                taken.add(key)
                with suppress(NodeFailed):  # that job will fail in its turn, and say why
                    others += _joining(leader, plan, step)
        if len(others) == room:
            break
    start = time.perf_counter()
    own, *theirs = leader.task.run([other.task for other in others])
    for other, value in zip(others, theirs, strict=True):
        with suppress(NodeFailed):
            other.run.keep(other.step, value, time.perf_counter() - start)
    return own


def _alike_steps(leader: Member, plan: Plan) -> Iterator[Step]:
    def shared(recipe: Recipe) -> Recipe:
        return {part: value for part, value in recipe.items() if part not in leader.step.type.batches_over}

    wanted = shared(leader.run.plan.keys.recipes[leader.step.id])
    return (step for step in plan.to_run if shared(plan.keys.recipes[step.id]) == wanted)


def _joining(leader: Member, plan: Plan, step: Step) -> Iterator[Member]:
    """Run what the step reads, unless another task is among that, and see whether its own is like the leader's."""
    keys = plan.keys.of
    by_key = {keys[one.id]: one for one in plan.to_run}
    needed = sources_first([keys[step.id]], lambda key: [keys[s] for s in by_key[key].sources if keys[s] in by_key])
    *before, _ = steps = [by_key[key] for key in needed]
    if any(one.type.batches_over for one in before):
        return
    run = replace(leader.run, plan=replace(plan, to_run=steps, hits=dict(plan.hits)), listener=lambda event: None)
    for one in before:
        start = time.perf_counter()
        run.keep(one, run.call(one), time.perf_counter() - start)
    if (task := run.call(step)).likeness == leader.task.likeness:
        yield Member(run, step, task)
