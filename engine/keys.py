"""Cache keys: a digest of everything that decides a node's result, and of nothing else."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from latentloom.engine.folders import DATA_FOLDERS, files_below
from latentloom.engine.node import Service
from latentloom.engine.validation import Program, Step

Recipe = dict[str, str]


@dataclass(frozen=True)
class Keys:
    recipes: Mapping[str, Recipe]
    of: Mapping[str, str]


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_parts(step: Step) -> Recipe:
    """Pictures go by content, so that uploading one again is a hit. Models are too large to read for a key."""

    def identity(path: Path, folder: str | None) -> str:
        if not path.exists():
            return "absent"
        if folder in DATA_FOLDERS and path.is_file():
            return content_digest(path)
        if folder in DATA_FOLDERS:  # a dataset, whose training must not start again after a chmod or a restore
            return digest([(str(file), _stamp(file)[:2]) for file in files_below(path)])
        return digest([(str(file), _stamp(file)) for file in [path, *sorted(path.rglob("*"))] if file.is_file()])

    return {
        f"the file behind {name}": " ".join(identity(path, step.type.inputs[name].kind.folder) for path in paths)
        for name, paths in step.files.items()
    }


def _stamp(path: Path) -> tuple[int, ...]:
    # The change time catches a copy that kept the size and the modification time.
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def compute_keys(program: Program, services: Mapping[type, Service], build: str) -> Keys:
    """`build` stands for the code and libraries that nodes call."""
    steps = program.steps.values()
    fingerprints = {kind: services[kind].fingerprint() for kind in {k for step in steps for k in step.type.services}}
    recipes: dict[str, Recipe] = {}
    keys: dict[str, str] = {}

    def output_key(node: str, index: int) -> str:
        if not (irrelevant := program.steps[node].type.unaffected_by.get(index)):
            return f"{keys[node]}.{index}"
        return f"{digest({part: value for part, value in recipes[node].items() if part not in irrelevant})}.{index}"

    for step in steps:
        # Each part is labelled in the words that a dry run uses when it differs.
        recipe = {"the node's code": f"{step.type.name} {step.type.version} {build}"}
        if step.type.services:
            recipe["the device or precision"] = " ".join(fingerprints[kind] for kind in step.type.services)
        for name, value in step.literals.items():
            recipe[name] = repr(value)
        for name, (source, index) in step.links.items():
            recipe[name] = output_key(source, index)
        recipe |= file_parts(step)
        recipes[step.id], keys[step.id] = recipe, digest(recipe)
    return Keys(recipes, keys)
