"""How the folders look from each end of a cluster, where no disk is shared."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from latentloom.engine.errors import BadValue
from latentloom.engine.folders import DATA_FOLDERS, Folders, inside
from latentloom.engine.jobs.needs import Names


class _Extension(Folders):
    @classmethod
    def around(cls, folders: Folders, **more: Any) -> Self:
        return cls(**{field.name: getattr(folders, field.name) for field in fields(folders) if field.init} | more)


@dataclass(frozen=True, kw_only=True)
class HostFolders(_Extension):
    """The server's: a model that only workers have counts as present, at a path that does not exist."""

    stock: Callable[[], Names]

    def find(self, folder: str, name: str) -> Path:
        try:
            return super().find(folder, name)
        except BadValue:
            if not self._is_stocked(folder, name):
                raise
        return inside(self.root(folder), name)

    def names(self, folder: str) -> list[str]:
        if folder in DATA_FOLDERS:
            return super().names(folder)
        stocked = (name.removeprefix(f"{folder}/") for name in self.stock() if name.startswith(f"{folder}/"))
        return sorted({*super().names(folder), *stocked})

    def _is_stocked(self, folder: str, name: str) -> bool:
        return folder not in DATA_FOLDERS and f"{folder}/{name}".replace("\\", "/") in self.stock()


@dataclass(frozen=True, kw_only=True)
class GuestFolders(_Extension):
    """A worker's: it has its own models, and reads inputs from its copies of the server's."""

    copies: Path

    def find(self, folder: str, name: str) -> Path:
        return Folders.find(self._holding(folder), folder, name)

    def find_folder(self, folder: str, name: str) -> Path:
        return Folders.find_folder(self._holding(folder), folder, name)

    def _holding(self, folder: str) -> Folders:
        return Folders(self.models, self.copies, self.copies / "output") if folder in DATA_FOLDERS else self
