"""Nodes with no model behind them, for testing the engine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from latentloom.engine import formats
from latentloom.engine.cache import Cache
from latentloom.engine.events import NodeFinished, Saved
from latentloom.engine.executor import Executor
from latentloom.engine.folders import Folders
from latentloom.engine.inputs import File
from latentloom.engine.node import node, registry_of
from latentloom.engine.validation import validate


@dataclass(frozen=True)
class Vector:
    values: np.ndarray


class Bench:
    """An executor with a few nodes. `shown` is what the output nodes got."""

    def __init__(self, folder, memory=1 << 30, disk=1 << 30, extra=()):
        self.shown = []

        @node("Start", category="toy")
        def start(value: int = 0) -> Vector:
            return Vector(np.full(4, value, np.float64))

        @node("Mix", category="toy")
        def mix(left: Vector, right: Vector, gain: float = 1.0) -> Vector:
            return Vector(np.sin(left.values * gain + 2 * right.values))

        @node("Read", category="toy")
        def read(file: Annotated[Path, File("input")]) -> Vector:
            return Vector(np.frombuffer(file.read_bytes(), np.uint8))

        @node("Show", category="toy")
        def show(vector: Vector) -> Saved:
            self.shown.append(vector.values.tolist())
            return Saved("images", ())

        self.registry = registry_of([start, mix, read, show, *extra])
        self.folders = Folders(folder / "models", folder, folder / "output")
        self.executor = Executor(Cache(folder / "cache", memory, disk))

    def plan(self, workflow):
        return self.executor.plan(validate(formats.read(workflow, self.registry), self.registry, self.folders))

    def run(self, workflow, **options):
        """The nodes that ran, in order."""
        events, self.shown = [], []
        self.executor.start(self.plan(workflow), events.append, **options)()
        return [event.node for event in events if isinstance(event, NodeFinished)]
