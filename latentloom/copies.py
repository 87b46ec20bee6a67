"""Copies in the input folder of what comes from outside, so that saved workflows rerun and give away no path."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

from latentloom.engine.atomic import replace_file, replacing
from latentloom.engine.folders import Folders, files_below
from latentloom.engine.keys import digest
from latentloom.engine.validation import Program


def copy_of(folders: Folders, data: bytes, filename: str) -> str:
    """Its name in the input folder."""
    name = f"copies/{hashlib.sha256(data).hexdigest()[:16]}/{filename}"
    if not (path := folders.root("input") / name).exists():
        replace_file(path, data)
    return name


def self_contained(program: Program, with_folders: bool = False) -> Program:
    """Its graph names a copy of each input whose path was typed. Its steps still read the originals."""
    folders, copies = program.folders, {}
    for step in program.steps.values():
        for name, path in step.literals.items():
            is_input = step.type.inputs[name].kind.folder == "input" and isinstance(path, Path)
            if is_input and (path := folders.typed_path(str(program.graph.nodes[step.id].inputs.get(name)))):
                if path.is_file():
                    copies[f"{step.id}.{name}"] = copy_of(folders, path.read_bytes(), path.name)
                elif with_folders:
                    copies[f"{step.id}.{name}"] = _copy_of_folder(folders, path)
    return replace(program, graph=program.graph.with_values(copies)) if copies else program


def _copy_of_folder(folders: Folders, folder: Path) -> str:
    """One for each folder, brought up to date, so that a changed caption does not copy a dataset again."""
    name = f"copies/{digest(str(folder))[:16]}/{folder.name}"
    copy = folders.root("input") / name
    wanted, present = _stamps(folder), _stamps(copy)
    for file in present.keys() - wanted.keys():
        (copy / file).unlink(missing_ok=True)
    for file, _ in wanted.items() - present.items():
        with replacing(copy / file) as partial:
            shutil.copy2(folder / file, partial)
    return name


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    statuses = {file.relative_to(folder): file.stat() for file in files_below(folder)}
    return {file: (status.st_size, status.st_mtime_ns) for file, status in statuses.items()}
