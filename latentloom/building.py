"""Building a workflow in code."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from latentloom import wiring, workflows
from latentloom.engine import formats
from latentloom.engine.atomic import replace_file
from latentloom.engine.errors import LatentloomError, did_you_mean
from latentloom.engine.formats import native
from latentloom.engine.formats.nesting import NESTED
from latentloom.engine.graph import Graph
from latentloom.engine.node import Registry
from latentloom.settings import Settings


@dataclass(frozen=True)
class Named:
    name: str
    default: object


@dataclass(frozen=True)
class Results:
    """A node's outputs. Unpack them, take one by its name, or pass the whole for the first."""

    _owner: "Workflow" = field(repr=False)
    _node: str
    _names: tuple[str, ...]

    def __iter__(self) -> Iterator["Results"]:
        return (replace(self, _names=(name,)) for name in self._names)

    def __getattr__(self, name: str) -> "Results":
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"there is no output {name!r}" + ("" if name[0] == "_" else f" among {self._names}"))
        return replace(self, _names=(name,))


class Workflow:
    """Each node type is a method that adds a node: `workflow.KSampler(seed=7, ...)`."""

    def __init__(self, description: str = "", registry: Registry | None = None) -> None:
        self._registry = registry or wiring.make_registry(Settings.resolve())
        self._counts: Counter[str] = Counter()
        self.document: dict[str, Any] = {native.VERSION_KEY: native.VERSION, "description": description}
        self.document |= {"inputs": {}, "outputs": {}, "nodes": {}}

    def __getattr__(self, node_type: str) -> Callable[..., Results]:
        if node_type.startswith("_"):
            raise AttributeError(node_type)
        if node_type not in self._registry:
            raise AttributeError(f"there is no node type {node_type!r}{did_you_mean(node_type, self._registry)}")
        names = tuple(output.name.lower() for output in self._registry[node_type].outputs)
        return partial(self._add, {"type": node_type}, names)

    def input(self, name: str, default: object = None) -> Named:
        """A named input, to pass to any number of nodes."""
        return Named(name, default)

    def output(self, name: str, results: Results) -> None:
        link = self._link(results)
        known = self._registry.get(self.document["nodes"][results._node]["type"])
        self.document["outputs"][name] = link["from"] if known and known.is_output else link

    def use(self, workflow: "Source", /, **inputs: object) -> Results:
        """Add another workflow as a node. The results are its named outputs."""
        graph = read(workflow, self._registry)
        return self._add({"type": NESTED, "workflow": native.write(graph)}, tuple(graph.outputs), **inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        text = json.dumps(self.document, indent=2, ensure_ascii=False)
        replace_file(Path(path).expanduser(), f"{text}\n".encode())

    def _add(self, entry: dict[str, Any], names: tuple[str, ...], /, **inputs: object) -> Results:
        self._counts[kind := entry["type"]] += 1
        key, values = kind if self._counts[kind] == 1 else f"{kind}_{self._counts[kind]}", {}
        for name, value in inputs.items():
            if isinstance(value, Named):
                self.document["inputs"].setdefault(value.name, []).append(f"{key}.{name}")
                value = value.default
            if isinstance(value, Image.Image):
                raise LatentloomError(f"a workflow cannot hold a picture: make {name} an `input`, and give it to `run`")
            if value is not None:
                values[name] = self._link(value) if isinstance(value, Results) else plain(value)
        self.document["nodes"][key] = entry | {"inputs": values}
        return Results(self, key, names)

    def _link(self, results: Results) -> dict[str, str]:
        if results._owner is not self:
            raise LatentloomError(f"node {results._node} belongs to another Workflow; add that one with `use`")
        return {"from": results._node} | ({"output": results._names[0]} if results._names else {})


Source = str | os.PathLike[str] | Mapping[str, Any] | Workflow


def read(source: Source, registry: Registry, folder: Path | None = None) -> Graph:
    if isinstance(source, Workflow | Mapping):
        return formats.read(source.document if isinstance(source, Workflow) else source, registry, folder)
    return formats.read_file(_file_or_template(os.fspath(source)), registry)


def _file_or_template(name: str) -> Path:
    if name.lstrip().startswith("{") and name.rstrip().endswith("}"):
        raise LatentloomError("a workflow is a path or a dictionary, and this is JSON text; pass it to json.loads")
    if (path := Path(name).expanduser()).is_file():
        return path
    templates = {file.stem: file for file in sorted(Path(workflows.__file__).parent.glob("*.json"))}
    if name not in templates and not path.exists():
        hint = did_you_mean(path.stem, templates) or f"; the templates are {', '.join(templates)}"
        raise LatentloomError(f"there is no file or template {name}{hint}")
    return templates.get(name, path)


def plain(value: object) -> object:
    """A value from Python as JSON can hold it, since the workflow goes into every picture."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
