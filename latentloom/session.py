"""Running workflows in this process: the Python API, and what the command line is built on."""

import hashlib
import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from PIL import Image

from latentloom import wiring
from latentloom.building import Source, plain, read
from latentloom.engine import grids, outputs, pictures, sweeps
from latentloom.engine import rows as tables
from latentloom.engine.atomic import replace_file
from latentloom.engine.errors import Cancelled, LatentloomError
from latentloom.engine.events import Listener, Saved
from latentloom.engine.explain import Verdict, explain, remember
from latentloom.engine.graph import Graph
from latentloom.engine.keys import content_digest
from latentloom.engine.sweeps import Axes, Cell, Values
from latentloom.engine.validation import Program, validate
from latentloom.nodes.catalogue import from_catalogue_or_hub
from latentloom.results import Pictures, Swept, SweptCell
from latentloom.settings import Settings

log = logging.getLogger(__name__)

Over = Mapping[str, str | Iterable[object]]
Rows = str | os.PathLike[str] | Iterable[Values]


class Session:
    """Keeps models and results in memory from one run to the next. Runs from several threads take turns."""

    def __init__(self, settings: Settings | None = None, **options: object) -> None:
        self.settings = settings or Settings.resolve(**options)
        self.executor = wiring.make_executor(self.settings)
        self.registry = wiring.make_registry(self.settings)
        self._folders = replace(wiring.make_folders(self.settings), downloadable=from_catalogue_or_hub)
        self._turn = threading.Lock()

    def run(self, workflow: Source, /, **inputs: object) -> Pictures:
        return Pictures(self._folders, self.execute(self.validate(workflow, inputs)).values())

    def sweep(self, workflow: Source, /, over: Over | None = None, rows: Rows | None = None, **inputs: object) -> Swept:
        """Run every combination of the values in `over`, for each of `rows`. A cell that fails does so alone."""
        axes, cells = self.cells(workflow, inputs, over or {}, rows)
        results = self.run_cells(cells, lambda cell, program: self.execute(program))
        return Swept(results, self.save_grid(axes, results))

    def validate(self, workflow: Source, inputs: Values | None = None) -> Program:
        """Raises InvalidWorkflow with every problem. Nothing is downloaded or run."""
        program = self._checked(read(workflow, self.registry, self._folders.workflows), inputs or {})
        _announce([program])
        return program

    def cells(self, workflow: Source, inputs: Values, over: Over, rows: Rows | None) -> tuple[Axes, list[Cell]]:
        """A sweep's cells, checked but not run."""
        graph = read(workflow, self.registry, self._folders.workflows)
        graph.with_values(inputs)
        axes = {name: [*map(self._plain, sweeps.values_of(name, given))] for name, given in over.items()}
        table = None
        if isinstance(rows, str | os.PathLike):
            table = tables.read(Path(rows).expanduser())
        elif rows is not None:
            table = [tables.row_of(number, row) for number, row in enumerate(rows, 1)]
        axes, cells = sweeps.cells_of(graph, axes, table, lambda values: self._checked(graph, inputs, values))
        _announce(cell.program for cell in cells if cell.program)
        return axes, cells

    def run_cells(self, cells: list[Cell], run: Callable[[Cell, Program], Mapping[str, Saved]]) -> list[SweptCell]:
        results = [SweptCell(cell.place, cell.error, (), self._folders) for cell in cells]
        for index, program in sweeps.running_order(cells):
            try:
                results[index] = replace(results[index], saved=tuple(run(cells[index], program).values()))
            except Cancelled:
                raise
            except LatentloomError as error:
                results[index] = replace(results[index], error=error)
        return results

    def save_grid(self, axes: Axes, results: list[SweptCell]) -> Path | None:
        paths = [grids.main_picture(self._folders, result.saved) for result in results]
        if not any(paths):
            return None
        data = pictures.encode_png(grids.grid(axes, [result.values for result in results], paths), {})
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
        with self._turn:
            plan = self.executor.prepare(self._self_contained(program))
            remember(plan, self.executor.cache.disk)
            return self.executor.run(plan, listener, is_cancelled)

    def model(self, folder: str, name: str) -> Path:
        """Where a model is, after downloading it if need be."""
        if not (path := self._folders.find(folder, name)).exists():
            self._folders.downloads[path].fetch()
        return path

    def _checked(self, graph: Graph, *inputs: Values) -> Program:
        typed: set[str] = set()
        for given in inputs:
            graph = graph.with_values(values := {name: self._plain(value) for name, value in given.items()})
            typed |= {value for value in values.values() if isinstance(value, str)}
        return validate(graph, self.registry, replace(self._folders, typed=frozenset(typed)))

    def _self_contained(self, program: Program) -> Program:
        """Saved files name a copy of each picture from outside, so that they rerun and give away no path."""
        copies, inputs = {}, self._folders.root("input")
        for step in program.steps.values():
            for name, path in step.literals.items():
                is_picture = step.type.inputs[name].kind.folder == "input"
                given = program.graph.nodes[step.id].inputs.get(name)
                if is_picture and isinstance(path, Path) and path.is_file() and program.folders.typed_path(str(given)):
                    copies[f"{step.id}.{name}"] = copy = f"copies/{content_digest(path)[:16]}/{path.name}"
                    if not (inputs / copy).exists():
                        replace_file(inputs / copy, path.read_bytes())
        return replace(program, graph=program.graph.with_values(copies)) if copies else program

    def _plain(self, value: object) -> object:
        if not isinstance(value, Image.Image):
            return plain(value)
        data = pictures.encode_copy(value)
        name = f"python/{hashlib.sha256(data).hexdigest()[:32]}"
        replace_file(self._folders.root("input") / name, data)
        return name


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
