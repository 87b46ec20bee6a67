"""Run what a program's outputs need and the cache does not have."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from latentloom.engine import formats
from latentloom.engine.cache import Cache, Result
from latentloom.engine.context import Context
from latentloom.engine.errors import Cancelled, NodeFailed
from latentloom.engine.events import Listener, NodeFinished, NodeStarted, Planned, Saved
from latentloom.engine.graph import sources_first
from latentloom.engine.inputs import Socket
from latentloom.engine.keys import Keys, compute_keys, file_parts
from latentloom.engine.node import Service
from latentloom.engine.validation import Program, Step
from latentloom.engine.values import freeze


@dataclass(frozen=True)
class Plan:
    program: Program
    keys: Keys
    to_run: list[Step]
    # The cached results that those steps read, held here so that no eviction can take them away.
    hits: dict[str, Result]

    @property
    def cached(self) -> list[str]:
        running = {step.id for step in self.to_run}
        return [node for node in self.program.steps if node not in running]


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

    def run(
        self,
        plan: Plan,
        listener: Listener = lambda event: None,
        is_cancelled: Callable[[], bool] = lambda: False,
        extra_metadata: Mapping[str, object] | None = None,
    ) -> dict[str, Saved]:
        """The files written, by output node. A plan runs once."""
        program, keys, results = plan.program, plan.keys.of, plan.hits
        uses_left = Counter(keys[source] for step in plan.to_run for source in step.sources)
        metadata = partial(formats.metadata, program, extra_metadata or {})
        names = {of: name for name, of in program.graph.outputs.items()}
        keys_hold, saved = True, {}
        types = {step.id: step.type.name for step in program.steps.values()}
        listener(Planned(tuple(plan.cached), tuple(step.id for step in plan.to_run), types))
        for step in plan.to_run:
            if is_cancelled():
                raise Cancelled
            listener(NodeStarted(step.id))
            start = time.perf_counter()
            linked = {name: results[keys[source]][index] for name, (source, index) in step.links.items()}
            context = Context(step.id, keys[step.id], program.graph, program.folders, metadata, listener, is_cancelled)
            result = self._call(step, linked, context)
            seconds = time.perf_counter() - start
            # After a file is replaced in mid-run, results no longer match the keys made from the old one.
            keys_hold &= file_parts(step).items() <= plan.keys.recipes[step.id].items()
            if step.type.is_output:
                saved[step.id] = replace(result[0], name=names.get(step.id))
            else:
                results[keys[step.id]] = result
                if keys_hold:
                    # A new process would have to start the node's services first, which costs more than any write.
                    self.cache.put(keys[step.id], result, math.inf if step.type.services else seconds)
            for source in step.sources:
                uses_left[keys[source]] -= 1
                if not uses_left[keys[source]]:
                    del results[keys[source]]
            listener(NodeFinished(step.id, seconds, saved.get(step.id)))
        return saved

    def release(self) -> None:
        self.cache.memory.clear()
        for service in self.services.values():
            service.release()

    def _call(self, step: Step, linked: Mapping[str, object], context: Context) -> Result:
        try:
            arguments = dict(step.literals)
            for name, value in linked.items():
                kind = step.type.inputs[name].kind
                arguments[name] = value if isinstance(kind, Socket) else kind.coerce(value, context.folders)
            if step.type.check and linked:
                step.type.check(arguments)  # again, now that the linked values are known
            for name, wanted in step.type.provided.items():
                arguments[name] = context if wanted is Context else self.services[wanted]
            return freeze(step.type.call(arguments))
        except Cancelled:
            raise
        except Exception as error:
            raise NodeFailed(step.id, step.type.name, error) from error
