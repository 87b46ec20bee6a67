"""Running workflows in this process: the Python API, and what the command line is built on."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from PIL import Image

from latentloom import wiring
from latentloom.building import Source, plain, read
from latentloom.copies import copy_of, self_contained
from latentloom.engine import grids, outputs, picture_bytes, sweeps
from latentloom.engine import rows as tables
from latentloom.engine.errors import LatentloomError
from latentloom.engine.events import Listener, Saved
from latentloom.engine.explain import Verdict, explain
from latentloom.engine.graph import Graph
from latentloom.engine.jobs.cluster_folders import HostFolders
from latentloom.engine.sweeps import Axes, Cell, Values
from latentloom.engine.validation import Program, validate
from latentloom.in_turn import Followed, Outcome, run_in_turn
from latentloom.results import Pictures, Swept, SweptCell
from latentloom.settings import Settings

if TYPE_CHECKING:
    from latentloom.delegating import Delegate

log = logging.getLogger(__name__)

Over = Mapping[str, str | Iterable[object]]
Rows = str | os.PathLike[str] | Iterable[Values]


class Session:
    """Keeps models and results in memory from one run to the next. Runs from several threads take turns.

    They run in this process, unless `workers` or `ray` is set.
    """

    def __init__(self, settings: Settings | None = None, **options: object) -> None:
        if settings and options:
            raise LatentloomError(f"give either a Settings or keywords such as {next(iter(options))}, not both")
        self.settings = settings or Settings.resolve(**options)
        self.executor = wiring.make_executor(self.settings)
        self.registry = wiring.make_registry(self.settings)
        self._folders = wiring.make_owners_folders(self.settings)
        if self.settings.ray:
            self._folders = HostFolders.around(self._folders, stock=lambda: self._delegate.stock())
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Let the workers go, if there are any. A later run starts them again."""
        if delegate := vars(self).pop("_delegate", None):
            delegate.close()

    def run(self, workflow: Source, /, **inputs: object) -> Pictures:
        return Pictures(self._folders, self.execute(self.validate(workflow, inputs)).values())

    def sweep(self, workflow: Source, /, over: Over | None = None, rows: Rows | None = None, **inputs: object) -> Swept:
        """Run every combination of the values in `over`, for each of `rows`. A cell that fails does so alone."""
        axes, cells = self.cells(workflow, inputs, over or {}, rows)
        results = self.run_cells(cells)
        return Swept(results, self.save_grid(axes, results))

    def validate(self, workflow: Source, inputs: Values | None = None) -> Program:
        """Raises InvalidWorkflow with every problem. Nothing is downloaded or run."""
        graph = read(workflow, self.registry, self._folders.workflows)
        program = self._checked(graph, self._plain_values(inputs or {}))
        _announce([program])
        return program

    def cells(self, workflow: Source, inputs: Values, over: Over, rows: Rows | None) -> tuple[Axes, list[Cell]]:
        """A sweep's cells, checked but not run."""
        graph = read(workflow, self.registry, self._folders.workflows)
        graph.with_values(fixed := self._plain_values(inputs))
        axes = {name: [*map(self._plain, values)] for name, values in sweeps.axes_of(over).items()}
        table = None
        if isinstance(rows, str | os.PathLike):
            table = tables.read(Path(rows).expanduser())
        elif rows is not None:
            table = [tables.row_of(number, row) for number, row in enumerate(rows, 1)]
        plain_rows = table and [replace(row, values=self._plain_values(row.values)) for row in table]
        axes, cells = sweeps.cells_of(graph, axes, plain_rows, lambda values: self._checked(graph, fixed, values))
        _announce(cell.program for cell in cells if cell.program)
        return axes, cells

    def run_cells(
        self, cells: list[Cell], follow: Callable[[Cell, Program], Listener] = lambda cell, program: lambda event: None
    ) -> list[SweptCell]:
        """`follow` gives a listener for each. The events of different cells may interleave, on different threads."""
        results = [SweptCell(cell.place, cell.error, (), self._folders) for cell in cells]
        order = sweeps.running_order(cells)
        outcomes = self._outcomes([(program, follow(cells[index], program)) for index, program in order])
        for (index, _), outcome in zip(order, outcomes, strict=True):
            if isinstance(outcome, LatentloomError):
                results[index] = replace(results[index], error=outcome)
            else:
                results[index] = replace(results[index], saved=tuple(outcome.values()))
        return results

    def save_grid(self, axes: Axes, results: list[SweptCell]) -> Path | None:
        paths = [grids.main_picture(self._folders, result.saved) for result in results]
        if not any(paths):
            return None
        data = picture_bytes.encode_png(grids.grid(axes, [result.values for result in results], paths), {})
        return outputs.path_of(self._folders, outputs.save(self._folders, "output", "grid", ".png", data))

    def explain(self, program: Program) -> list[Verdict]:
        with self._turn:
            return explain(self.executor.plan(program), self.executor.cache.disk)

    def execute(
        self,
        program: Program,
        listener: Listener = lambda event: None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> dict[str, Saved]:
        (outcome,) = self._outcomes([(program, listener)], is_cancelled)
        if isinstance(outcome, LatentloomError):
            raise outcome
        return outcome

    def model(self, folder: str, name: str) -> Path:
        """Where a model is, after downloading it if need be."""
        return wiring.make_owners_folders(self.settings).fetched(folder, name)

    @cached_property
    def _delegate(self) -> "Delegate":
        from latentloom import pools  # with asyncio and SQLite, which a plain run need not wait for
        from latentloom.delegating import Delegate

        delegate = Delegate(pools.make_pool(self.settings, wiring.make_owners_folders))
        weakref.finalize(self, delegate.close)
        return delegate

    def _outcomes(self, runs: list[Followed], is_cancelled: Callable[[], bool] = lambda: False) -> list[Outcome]:
        with self._turn:
            if not (self.settings.ray or self.settings.workers):
                return run_in_turn(self.executor, runs, is_cancelled)
            return self._delegate.run([(self._portable(program), listener) for program, listener in runs], is_cancelled)

    def _portable(self, program: Program) -> Program:
        """Checked again if it now names copies, since those are what a worker reads."""
        contained = self_contained(program, with_folders=bool(self.settings.ray))
        return program if contained is program else validate(contained.graph, self.registry, program.folders)

    def _checked(self, graph: Graph, *inputs: Values) -> Program:
        for values in inputs:
            graph = graph.with_values(values)
        typed = frozenset(value for values in inputs for value in values.values() if isinstance(value, str))
        return validate(graph, self.registry, replace(self._folders, typed=typed))

    def _plain_values(self, values: Values) -> Values:
        return {name: self._plain(value) for name, value in values.items()}

    def _plain(self, value: object) -> object:
        if isinstance(value, Image.Image):
            return copy_of(self._folders, picture_bytes.encode_copy(value), "picture")
        return plain(value)


def _announce(programs: Iterable[Program]) -> None:
    for notice in dict.fromkeys(notice for program in programs for notice in program.graph.notices):
        log.warning("%s", notice)


def run(workflow: Source, /, **inputs: object) -> Pictures:
    """Run a workflow with some of its inputs set, and return its pictures."""
    return _shared_session(Settings.resolve()).run(workflow, **inputs)


def sweep(workflow: Source, /, over: Over | None = None, rows: Rows | None = None, **inputs: object) -> Swept:
    """Run a workflow for every combination of the values in `over`, and for each of `rows`."""
    return _shared_session(Settings.resolve()).sweep(workflow, over, rows, **inputs)


_shared_session = lru_cache(maxsize=1)(Session)
