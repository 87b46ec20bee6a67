"""Cache keys: a digest of everything that decides a node's result, and of nothing else."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from latentloom.engine.node import Service
from latentloom.engine.validation import Program

# Small files go by content, so uploading the same picture again is a hit. Models are too large to read for a key.
LARGEST_HASHED_FILE = 32 << 20

Recipe = dict[str, str]


@dataclass(frozen=True)
class Keys:
    recipes: Mapping[str, Recipe]
    of: Mapping[str, str]
    files: Mapping[Path, str]


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def file_identity(path: Path) -> str:
    if path.is_dir():
        return digest([(str(file), _stamp(file)) for file in sorted(path.rglob("*")) if file.is_file()])
    if not path.exists():
        return "absent"
    if path.stat().st_size > LARGEST_HASHED_FILE:
        return digest(_stamp(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    # The change time catches a copy that kept the size and the modification time.
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def compute_keys(program: Program, services: Mapping[type, Service], build: str) -> Keys:
    """`build` stands for the code and libraries that nodes call."""
    steps = program.steps.values()
    fingerprints = {kind: services[kind].fingerprint() for kind in {k for step in steps for k in step.type.services}}
    paths = {path for step in steps for paths in step.files.values() for path in paths}
    identities = {path: file_identity(path) for path in paths}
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
        for name, files in step.files.items():
            recipe[f"the file behind {name}"] = " ".join(identities[path] for path in files)
        recipes[step.id], keys[step.id] = recipe, digest(recipe)
    return Keys(recipes, keys, identities)
