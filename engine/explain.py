"""Why each node would run, told by comparing its recipe with the one from the workflow's last run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from latentloom.engine.cache import Cache, DiskTier, Result
from latentloom.engine.evaluation import Plan
from latentloom.engine.executor import Executor
from latentloom.engine.keys import Recipe, digest
from latentloom.engine.validation import Program, Step


@dataclass(frozen=True)
class Verdict:
    node: str
    node_type: str
    runs: bool
    reason: str


def remember(plan: Plan, disk: DiskTier) -> None:
    disk.put(_record_key(plan), json.dumps(_record(plan.keys.recipes)).encode())


def explain(plan: Plan, disk: DiskTier) -> list[Verdict]:
    return _verdicts(plan, json.loads(disk.get(_record_key(plan)) or "{}"))


def forecast(program: Program, executor: Executor, last_run: Mapping[str, Recipe]) -> list[Verdict]:
    """The same without loading a result or changing the cache, so it may be asked while another thread runs a job."""
    return _verdicts(replace(executor, cache=_Index(executor.cache)).plan(program), _record(last_run))


class _Index(Cache):
    """Knows which results another cache has, and gives an empty one for each."""

    def __init__(self, cache: Cache) -> None:
        self.memory, self.disk = cache.memory, cache.disk

    def get(self, key: str, annotation: Any) -> Result | None:
        return () if key in self.memory or key in self.disk else None


def _verdicts(plan: Plan, last_run: Mapping[str, Recipe]) -> list[Verdict]:
    running = {step.id for step in plan.to_run}
    twins = {plan.keys.of[step.id]: step.id for step in plan.to_run}

    def reason(step: Step) -> str:
        key = plan.keys.of[step.id]
        if step.id not in running:
            return "cached" if key in plan.hits else f"same as node {twins[key]}" if key in twins else "not needed"
        if step.type.is_output:
            return "it writes files"
        if step.id not in last_run:
            return "it has not run before"
        now = _digests(plan.keys.recipes[step.id])
        changed = [part for part in now if now[part] != last_run[step.id].get(part)]
        return f"{', '.join(changed)} changed" if changed else "its result is not in the cache"

    return [Verdict(step.id, step.type.name, step.id in running, reason(step)) for step in plan.program.steps.values()]


def _record(recipes: Mapping[str, Recipe]) -> dict[str, Recipe]:
    return {node: _digests(recipe) for node, recipe in recipes.items()}


def _digests(recipe: Recipe) -> Recipe:
    return {part: digest(value)[:16] for part, value in recipe.items()}


def _record_key(plan: Plan) -> str:
    """Workflows count as the same one when their nodes have the same ids and types."""
    return digest(sorted((step.id, step.type.name) for step in plan.program.steps.values()))
