"""Why each node would run, told by comparing its recipe with the one from the workflow's last run."""

import json
from dataclasses import dataclass

from latentloom.engine.cache import DiskTier
from latentloom.engine.executor import Plan
from latentloom.engine.keys import Recipe, digest
from latentloom.engine.validation import Step


@dataclass(frozen=True)
class Verdict:
    node: str
    node_type: str
    runs: bool
    reason: str


def remember(plan: Plan, disk: DiskTier) -> None:
    recipes = plan.keys.recipes
    disk.put(_record_key(plan), json.dumps({node: _digests(recipes[node]) for node in recipes}).encode())


def explain(plan: Plan, disk: DiskTier) -> list[Verdict]:
    last_run = json.loads(disk.get(_record_key(plan)) or "{}")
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


def _digests(recipe: Recipe) -> Recipe:
    return {part: digest(value)[:16] for part, value in recipe.items()}


def _record_key(plan: Plan) -> str:
    """Workflows count as the same one when their nodes have the same ids and types."""
    return digest(sorted((step.id, step.type.name) for step in plan.program.steps.values()))
