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
    stamps = {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in files_below(folder)}
    name = f"copies/{digest(stamps)[:16]}/{folder.name}"
    for file in stamps:
        if not (copy := folders.root("input") / name / file.relative_to(folder)).exists():
            with replacing(copy) as partial:
                shutil.copy2(file, partial)
    return name
