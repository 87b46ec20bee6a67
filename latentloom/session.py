"""Running workflows in this process: the Python API, and what the command line is built on."""

import hashlib
import logging
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from latentloom import wiring
from latentloom.engine import formats, outputs, pictures
from latentloom.engine.atomic import replace_file
from latentloom.engine.events import Listener, Saved
from latentloom.engine.explain import Verdict, explain, remember
from latentloom.engine.validation import Program, validate
from latentloom.nodes.catalogue import from_catalogue_or_hub
from latentloom.settings import Settings

log = logging.getLogger(__name__)

Workflow = str | os.PathLike[str] | Mapping[str, Any]


class Session:
    """Keeps models and results in memory from one run to the next. Runs from several threads take turns."""

    def __init__(self, settings: Settings | None = None, **options: object) -> None:
        self.settings = settings or Settings.resolve(**options)
        self.executor = wiring.make_executor(self.settings)
        self.registry = wiring.make_registry(self.settings)
        self._folders = replace(wiring.make_folders(self.settings), downloadable=from_catalogue_or_hub)
        self._turn = threading.Lock()

    def run(self, workflow: Workflow, /, **inputs: object) -> list[Image.Image]:
        """The pictures that the workflow saves; or, if it saves none, those it previews."""
        saved = self.execute(self.validate(workflow, inputs)).values()
        files = [file for result in saved if result.kind == "images" for file in result.files]
        kept = [file for file in files if file.type == "output"] or files
        return [pictures.load_own(outputs.path_of(self._folders, file)) for file in kept]

    def validate(self, workflow: Workflow, inputs: Mapping[str, object] | None = None) -> Program:
        """Raises InvalidWorkflow with every problem. Nothing is downloaded or run."""
        if isinstance(workflow, Mapping):
            graph = formats.read(workflow, self.registry)
        else:
            graph = formats.read_file(Path(workflow).expanduser(), self.registry)
        for notice in graph.notices:
            log.warning("%s", notice)
        values = {name: self._plain(value) for name, value in (inputs or {}).items()}
        typed = frozenset(value for value in values.values() if isinstance(value, str))
        return validate(graph.with_values(values), self.registry, replace(self._folders, typed=typed))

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
            plan = self.executor.prepare(program)
            remember(plan, self.executor.cache.disk)
            return self.executor.run(plan, listener, is_cancelled)

    def model(self, folder: str, name: str) -> Path:
        """Where a model is, after downloading it if need be."""
        if not (path := self._folders.find(folder, name)).exists():
            self._folders.downloads[path].fetch()
        return path

    def _plain(self, value: object) -> object:
        """The value as JSON can hold it, since the workflow goes into every picture."""
        if isinstance(value, Image.Image):
            data = pictures.encode_copy(value)
            name = f"python/{hashlib.sha256(data).hexdigest()[:32]}"
            replace_file(self._folders.root("input") / name, data)
            return name
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.item() if isinstance(value, np.generic) else value


def run(workflow: Workflow, /, **inputs: object) -> list[Image.Image]:
    """Run a workflow file or dictionary with some of its inputs set, and return its pictures."""
    return _shared_session(Settings.resolve()).run(workflow, **inputs)


_shared_session = lru_cache(maxsize=1)(Session)
