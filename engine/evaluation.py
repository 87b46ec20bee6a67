"""One plan in progress: calling its nodes, and holding each result until its last use."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from latentloom.engine import formats
from latentloom.engine.cache import Cache, Result
from latentloom.engine.context import Context
from latentloom.engine.errors import Cancelled, NodeFailed
from latentloom.engine.events import Listener
from latentloom.engine.inputs import Socket
from latentloom.engine.keys import Keys, file_parts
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


@contextmanager
def blaming(step: Step) -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise
    except Exception as error:
        raise NodeFailed(step.id, step.type.name, error) from error


@dataclass
class Evaluation:
    plan: Plan
    cache: Cache
    services: Mapping[type, Service]
    listener: Listener
    is_cancelled: Callable[[], bool]
    extra_metadata: Mapping[str, object]

    def __post_init__(self) -> None:
        self._keys, self._results, self._keys_hold = self.plan.keys.of, self.plan.hits, True
        self._uses_left = Counter(self._keys[source] for step in self.plan.to_run for source in step.sources)

    def call(self, step: Step) -> Any:
        program, arguments = self.plan.program, dict(step.literals)
        metadata = partial(formats.metadata, program, self.extra_metadata)
        context = Context(
            step.id, self._keys[step.id], program.graph, program.folders, metadata, self.listener, self.is_cancelled
        )
        with blaming(step):
            for name, (source, index) in step.links.items():
                kind, value = step.type.inputs[name].kind, self._results[self._keys[source]][index]
                arguments[name] = value if isinstance(kind, Socket) else kind.coerce(value, program.folders)
            if step.type.check and step.links:
                step.type.check(arguments)  # again, now that the linked values are known
            for name, wanted in step.type.provided.items():
                arguments[name] = context if wanted is Context else self.services[wanted]
            return step.type.function(**arguments)

    def keep(self, step: Step, value: object, seconds: float) -> None:
        key = self._keys[step.id]
        # After a file is replaced in mid-run, results no longer match the keys made from the old one.
        self._keys_hold &= file_parts(step).items() <= self.plan.keys.recipes[step.id].items()
        if not step.type.is_output:
            with blaming(step):
                self._results[key] = freeze(step.type.each_output(value))
            if self._keys_hold:
                # A new process would have to start the node's services first, which costs more than any write.
                self.cache.put(key, self._results[key], math.inf if step.type.services else seconds)
        for source in map(self._keys.__getitem__, step.sources):
            self._uses_left[source] -= 1
            if not self._uses_left[source]:
                del self._results[source]
