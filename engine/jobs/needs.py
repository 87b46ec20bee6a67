"""What a job asks of a worker, and what a worker has, in names that mean the same on every machine."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from latentloom.engine.folders import DATA_FOLDERS, Folders
from latentloom.engine.keys import digest
from latentloom.engine.node import Registry
from latentloom.engine.validation import Program, Step

NODE_TYPES = "nodes"  # stands where a model's folder does
Names = frozenset[str]  # most of them FOLDER/NAME


@dataclass(frozen=True)
class Needs:
    required: Names = frozenset()  # node types, and models that cannot be downloaded
    models: Names = frozenset()  # those that are slow to load, so not LoRAs or embeddings
    results: Names = frozenset()  # digests of the work that is worth finding in a cache
    inputs: Names = frozenset()  # files and folders that travel with the job
    typed: Names = frozenset()  # see Folders.typed

    def text(self) -> str:
        return json.dumps({name: sorted(names) for name, names in vars(self).items() if names})

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(**{name: frozenset(names) for name, names in json.loads(text).items()})


def needs_of(program: Program) -> Needs:
    folders, steps = program.folders, program.steps.values()
    required, models, inputs = {f"{NODE_TYPES}/{step.type.name}" for step in steps}, set(), set()
    for step in steps:
        for folder, path in _files(step):
            if folder in DATA_FOLDERS:
                inputs.update(_data_names(folders, path))
                continue
            name = _model_name(folders, folder, path)
            if name and not folders.downloadable(folders.root(folder), name) and path not in folders.downloads:
                required.add(f"{folder}/{name}")
            if not step.links:
                models.add(f"{folder}/{name or path.name}")
    typed = filter(folders.typed_path, folders.typed)
    return Needs(frozenset(required), frozenset(models), _results(program), frozenset(inputs), frozenset(typed))


def stock_of(registry: Registry, folders: Folders) -> Names:
    """All that a worker with these can meet of `Needs.required`."""
    kinds = (declared.kind for node_type in registry.values() for declared in node_type.inputs.values())
    model_folders = {kind.folder for kind in kinds if kind.folder and kind.folder not in DATA_FOLDERS}
    models = (f"{folder}/{name}" for folder in model_folders for name in folders.names(folder))
    return frozenset([*models, *(f"{NODE_TYPES}/{name}" for name in registry)])


def _files(step: Step) -> list[tuple[str, Path]]:
    """Without those that a linked input only might name."""
    typed_in = {name: step.type.inputs[name].kind.folder for name in step.files if name not in step.links}
    return [(folder, path) for name, folder in typed_in.items() if folder for path in step.files[name]]


def _data_names(folders: Folders, path: Path) -> list[str]:
    """More than one where the output folder is inside the input folder, or the reverse."""
    roots = {folder: root for folder in DATA_FOLDERS if path.is_relative_to(root := folders.root(folder))}
    return [f"{folder}/{path.relative_to(root).as_posix()}" for folder, root in roots.items()]


def _model_name(folders: Folders, folder: str, path: Path) -> str | None:
    """None for one that is in the package, or at a path that was typed."""
    return next((path.relative_to(one).as_posix() for one in folders.roots(folder) if path.is_relative_to(one)), None)


def _results(program: Program) -> Names:
    """Like cache keys, but blind to the device and to what files hold, which only a worker knows."""
    keys: dict[str, str] = {}
    for step in program.steps.values():
        links = {name: (keys[source], index) for name, (source, index) in step.links.items()}
        keys[step.id] = digest((step.type.name, step.literals, links))[:12]
    return frozenset(keys[step.id] for step in program.steps.values() if step.type.services)
