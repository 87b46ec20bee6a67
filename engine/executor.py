"""Run what a program's outputs need and the cache does not have."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from latentloom.engine.batches import Member, run_in_batch
from latentloom.engine.cache import Cache, Result
from latentloom.engine.errors import Cancelled
from latentloom.engine.evaluation import Evaluation, Plan, blaming
from latentloom.engine.events import Listener, NodeFinished, NodeStarted, Planned, Saved
from latentloom.engine.graph import sources_first
from latentloom.engine.keys import compute_keys
from latentloom.engine.node import Service, Task
from latentloom.engine.validation import Program, Step


@dataclass(frozen=True)
class Executor:
    cache: Cache
    services: Mapping[type, Service] = field(default_factory=dict)
    build: str = ""

    def plan(self, program: Program) -> Plan:
        """Walk back from the outputs and stop at cache hits, so that a hit needs nothing upstream."""
        keys = compute_keys(program, self.services, self.build)
        hits: dict[str, Result] = {}

        def sources(node: str) -> list[str]:
            step, key = program.steps[node], keys.of[node]
            if not step.type.is_output and (result := self.cache.get(key, step.type.returns)) is not None:
                hits[key] = result
                return []
            return step.sources

        to_run, known = [], set()
        for node in sources_first(program.outputs, sources):
            step, key = program.steps[node], keys.of[node]
            if step.type.is_output or (key not in hits and key not in known):
                to_run.append(step)
                known.add(key)
        early: dict[str, Step] = {}
        for step in to_run:
            if step.type.runs_early and all(keys.of[s] in hits or keys.of[s] in early for s in step.sources):
                early[keys.of[step.id]] = step
        return Plan(program, keys, [*early.values(), *(s for s in to_run if keys.of[s.id] not in early)], hits)

    def prepare(self, program: Program) -> Plan:
        """Download what is missing, then plan."""
        for download in program.downloads:
            download.fetch()
        return self.plan(program)

    def start(
        self,
        plan: Plan,
        listener: Listener = lambda event: None,
        is_cancelled: Callable[[], bool] = lambda: False,
        extra_metadata: Mapping[str, object] | None = None,
        upcoming: Callable[[], Iterable[Plan]] = tuple,
    ) -> Callable[[], dict[str, Saved]]:
        """Run all but the last steps that only write files. A plan runs once.

        Any thread may call what it returns, which finishes and gives the files written, by output node. `upcoming`
        gives the plans of the jobs that follow. Where it pays, their tasks are run in one batch with ours, and they
        find the results in the cache.
        """
        program, saved = plan.program, {}
        self.cache.memory.turn_to(set(plan.keys.of.values()))
        run = Evaluation(plan, self.cache, self.services, listener, is_cancelled, extra_metadata or {})
        names = {of: name for name, of in program.graph.outputs.items()}
        types = {step.id: step.type.name for step in program.steps.values()}

        def take(steps: list[Step]) -> dict[str, Saved]:
            for step in steps:
                if is_cancelled():
                    raise Cancelled
                listener(NodeStarted(step.id))
                start = time.perf_counter()
                if isinstance(value := run.call(step), Task):
                    with blaming(step):
                        value = run_in_batch(Member(run, step, value), upcoming)
                seconds = time.perf_counter() - start
                run.keep(step, value, seconds)
                if step.type.is_output:
                    saved[step.id] = replace(value, name=names.get(step.id))
                listener(NodeFinished(step.id, seconds, saved.get(step.id)))
            return saved

        listener(Planned(tuple(plan.cached), tuple(step.id for step in plan.to_run), types))
        cut = max(
            (n for n, step in enumerate(plan.to_run, 1) if step.type.services or not step.type.is_output), default=0
        )
        take(plan.to_run[:cut])
        return lambda: take(plan.to_run[cut:])

    def release(self) -> None:
        self.cache.memory.clear()
        for service in self.services.values():
            service.release()
