"""Files that travel with a job, a piece at a time: inputs to the worker's copies, and outputs to the server."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from latentloom.engine import outputs
from latentloom.engine.atomic import replacing
from latentloom.engine.events import Saved, SavedFile
from latentloom.engine.folders import Folders, files_below, inside
from latentloom.engine.jobs.needs import Names

PIECE_BYTES = 8 << 20

Manifest = dict[str, tuple[int, int]]  # size and modification time, by FOLDER/NAME
Locate = Callable[[str], Path]


@dataclass(frozen=True)
class Piece:
    offset: int
    data: bytes
    modified: int

    @property
    def is_last(self) -> bool:
        return len(self.data) < PIECE_BYTES


def pieces_of(path: Path) -> Iterator[Piece]:
    with path.open("rb") as file:
        modified = os.fstat(file.fileno()).st_mtime_ns
        while not (piece := Piece(file.tell(), file.read(PIECE_BYTES), modified)).is_last:
            yield piece
    yield piece


def source_of(folders: Folders, name: str) -> Path:
    folder, _, rest = name.partition("/")
    return folders.root(folder) / rest


def manifest_of(inputs: Names, locate: Locate) -> Manifest:
    """The files that are there, with each folder's listed one by one."""
    manifest = {}
    for name in inputs:
        path = locate(name)
        for file in [path] if path.is_file() else files_below(path):
            status = file.stat()
            manifest[Path(name, file.relative_to(path)).as_posix()] = status.st_size, status.st_mtime_ns
    return manifest


class Porter:
    """The worker's end. Copies keep their paths and times from job to job, so that cache keys hold."""

    def __init__(self, folders: Folders, copies: Path) -> None:
        self._folders, self._copies = folders, copies
        self._arriving = copies / f".{secrets.token_hex(8)}.partial"  # other workers may share the copies
        self._leaving: dict[SavedFile, Iterator[Piece]] = {}

    def lacking(self, inputs: Names, manifest: Manifest) -> list[str]:
        """It also drops the copies of files that the server no longer has."""
        here = manifest_of(inputs, self._copies.joinpath)
        for name in here.keys() - manifest.keys():
            (self._copies / name).unlink(missing_ok=True)
        return [name for name, stamp in manifest.items() if here.get(name) != stamp]

    def put(self, name: str, piece: Piece) -> None:
        (path := inside(self._copies, name)).parent.mkdir(parents=True, exist_ok=True)
        with self._arriving.open("ab" if piece.offset else "wb") as file:
            file.write(piece.data)
        if piece.is_last:
            os.utime(self._arriving, ns=(piece.modified, piece.modified))
            self._arriving.replace(path)

    def take(self, file: SavedFile) -> Piece:
        """The next piece of an output, which is deleted here after its last."""
        path = outputs.path_of(self._folders, file)
        if (piece := next(self._leaving.setdefault(file, pieces_of(path)))).is_last:
            del self._leaving[file]
            path.unlink()
        return piece


async def collect(folders: Folders, saved: Saved, take: Callable[[SavedFile], Awaitable[Piece]]) -> Saved:
    """Bring a node's files to the server, under its own numbering: all of them, or none."""
    files: list[SavedFile] = []
    try:
        for remote in saved.files:
            files.append(outputs.reserve_like(folders, remote))
            with replacing(outputs.path_of(folders, files[-1])) as partial, partial.open("wb") as file:
                while not (piece := await take(remote)).is_last:
                    await asyncio.to_thread(file.write, piece.data)
                await asyncio.to_thread(file.write, piece.data)
    except BaseException:
        for local in files:
            outputs.path_of(folders, local).unlink(missing_ok=True)
        raise
    return replace(saved, files=tuple(files))
