"""Where files live, and which of them a name in a workflow may reach."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from latentloom.engine.errors import BadValue, brief, did_you_mean, nearest, offering
from latentloom.engine.model_paths import ModelPath

DATA_FOLDERS = ("input", "output", "temp")
MOST_HINTS = 5
MODEL_SUFFIXES = (".safetensors", ".sft", ".ckpt", ".pt", ".pth", ".bin", ".gguf")
# A diffusers or transformers model is a folder that holds one of these.
MODEL_FOLDER_MARKS = ("model_index.json", "preprocessor_config.json", "processor_config.json")
# Windows reads these as a device, a file's hidden stream or another name.
MISREAD_ON_WINDOWS = re.compile(r'[<>:"|?*\x01-\x1f]|[. ]$|^(con|prn|aux|nul|com[0-9]|lpt[0-9]) *(\.|$)', re.IGNORECASE)
IS_WINDOWS = os.name == "nt"
# ComfyUI keeps these in folders of their own.
ALSO_SEARCHED = {
    "checkpoints": ("diffusers",),
    "controlnet": ("t2i_adapter",),
    "diffusion_models": ("unet",),
    "text_encoders": ("clip",),
}


@dataclass(frozen=True)
class Download:
    """A file or folder that is not here yet. `fetch` puts it at `path`, whole or not at all."""

    path: Path
    fetch: Callable[[], None]
    terms: str = ""  # its name, size and licence, as far as they are known

    @property
    def staging(self) -> Path:
        return staging_for(self.path)


def staging_for(path: Path) -> Path:
    """Hidden, and the same each time, so that a download resumes and is never taken for a model."""
    return path.with_name(f".{path.name}.download")


@dataclass(frozen=True)
class Offer:
    """A model that need not be in the user's folders."""

    repository: str | None  # on the Hub; None for one that ships in the package
    file: str | None  # None for the whole repository
    megabytes: int
    licence: str


def no_downloads(folder: Path, name: str) -> Download | None:
    return None


@dataclass(frozen=True)
class Folders:
    models: Path
    data: Path
    output: Path
    downloadable: Callable[[Path, str], Download | None] = no_downloads
    model_paths: tuple[ModelPath, ...] = ()
    # Names that the person at the keyboard typed, as opposed to found in a workflow. These may be any path.
    typed: frozenset[str] = frozenset()
    # Filled by `find`, so that checking a workflow downloads nothing.
    downloads: dict[Path, Download] = field(default_factory=dict, init=False, compare=False)

    @property
    def workflows(self) -> Path:
        """Those that the editor saves, which a workflow that is not a file may use as nodes."""
        return self.data / "workflows"

    def root(self, folder: str) -> Path:
        if folder == "output":
            return self.output
        return (self.data if folder in DATA_FOLDERS else self.models) / folder

    def find(self, folder: str, name: str) -> Path:
        """The path of a file that exists, or that `downloads` can bring."""
        if typed := self.typed_path(name):
            return typed
        if folder in DATA_FOLDERS:
            name, folder = untagged(name, folder)
        download = self.downloadable(self.root(folder), name)
        if download and download.path.exists():
            return download.path
        if "://" not in name:
            for root in self.roots(folder):
                if _is_usable(path := self._inside(root, name)):
                    return path
        if download:
            self.downloads[download.path] = download
            return download.path
        hint = self._hint(folder, name)
        raise BadValue(f"there is no {brief(name)} in {self.root(folder)}{hint}", "value_not_in_list")

    def fetched(self, folder: str, name: str) -> Path:
        """The same, after downloading it if need be."""
        if not (path := self.find(folder, name)).exists():
            self.downloads[path].fetch()
        return path

    def is_misplaced(self, folder: str, name: str) -> bool:
        """Whether nothing is where the name says, nor to be had under that name from the Hub."""
        with suppress(BadValue):  # it may be a path on someone else's machine
            if self.typed_path(name) or any(_is_usable(inside(root, name)) for root in self.roots(folder)):
                return False
        return not ("/" in name and self.downloadable(self.root(folder), name))

    def find_folder(self, folder: str, name: str) -> Path:
        if (path := self.typed_path(name) or self._inside(*self._untagged(name, folder))).is_dir() and name:
            return path
        hint = did_you_mean(name, self.subfolders(folder))
        raise BadValue(f"there is no folder {brief(name)} in {self.root(folder)}{hint}", "value_not_in_list")

    def subfolders(self, folder: str) -> list[str]:
        return sorted({str(parent) for name in self.names(folder) for parent in PurePosixPath(name).parents[:-1]})

    def names(self, folder: str) -> list[str]:
        found = {name for root in self.roots(folder) for name in _walk(root, "", frozenset())}
        if folder in DATA_FOLDERS:
            return sorted(found)
        return sorted(name for name in found if name.lower().endswith(MODEL_SUFFIXES) or self._is_folder(folder, name))

    def names_by_last_part(self, folder: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names(folder):
            found.setdefault(last_part(name), []).append(name)
        return found

    def _hint(self, folder: str, name: str) -> str:
        by_last_part = self.names_by_last_part(folder)
        likely = [found for part in nearest(last_part(name), by_last_part) for found in by_last_part[part]]
        return offering(likely[:MOST_HINTS])

    def typed_path(self, name: str) -> Path | None:
        is_there = name in self.typed and name and os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111
        return Path(name).expanduser().resolve() if is_there else None

    def _inside(self, root: Path, name: str) -> Path:
        if name in self.typed and _leads_outside(_as_path(name)):  # as a typed path may, so it is only missing
            raise BadValue(f"there is no {brief(name)}", "value_not_in_list")
        return inside(root, name)

    def _untagged(self, name: str, folder: str) -> tuple[Path, str]:
        name, folder = untagged(name, folder)
        return self.root(folder), name

    def _is_folder(self, folder: str, name: str) -> bool:
        return any((root / name).is_dir() for root in self.roots(folder))

    def roots(self, folder: str) -> list[Path]:
        """Where its files may be, in the order of search."""
        names = (folder, *ALSO_SEARCHED.get(folder, ()))
        more = [one for one in self.model_paths if one.folder in names and folder not in DATA_FOLDERS]
        before, after = ([one.path for one in more if one.comes_first == first] for first in (True, False))
        return [*before, *map(self.root, names), *after]


def untagged(name: str, folder: str) -> tuple[str, str]:
    """The name and its folder. ComfyUI writes `cat.png [output]` for a file in another of the data folders."""
    tagged = re.fullmatch(r"(.*) \[(input|output|temp)]", name)
    return (tagged[1], tagged[2]) if tagged else (name, folder)


def inside(root: Path, name: str) -> Path:
    """`root / name`, for a name written with either kind of slash. Links that the owner put there are followed."""
    relative = _as_path(name)
    path = root.joinpath(*relative.parts)
    if _leads_outside(relative):
        raise BadValue(f"{brief(name)} leads outside the {root.name} folder")
    if re.search(r"[\0\ud800-\udfff]", name) or any(len(part.encode()) > 255 for part in relative.parts):
        raise BadValue(f"{brief(name)} cannot be a file name")
    if IS_WINDOWS and any(map(MISREAD_ON_WINDOWS.search, relative.parts)):
        raise BadValue(f"{brief(name)} cannot be a file name on Windows")
    if len(name) > 1024:
        raise BadValue(f"{brief(name)} is too long for a file name")
    return path


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _leads_outside(path: PurePosixPath) -> bool:
    return path.is_absolute() or any(part == ".." or re.match(r"[A-Za-z]:", part) for part in path.parts)


def last_part(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _is_usable(path: Path) -> bool:
    return path.is_file() or any((path / mark).is_file() for mark in MODEL_FOLDER_MARKS)


def files_below(folder: Path) -> list[Path]:
    """Through links, and without hidden ones."""
    return sorted(folder / name for name in _walk(folder, "", frozenset()))


def _walk(folder: Path, prefix: str, parents: frozenset[Path]) -> Iterator[str]:
    """File names below a folder, a model's folder counting as one. `parents` stops links that loop."""
    entries = []
    with suppress(OSError):  # missing, unreadable or a broken link: it offers nothing
        if folder.is_dir() and (real := folder.resolve()) not in parents:
            entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    for entry in entries:
        with suppress(OSError):
            if entry.is_file() or _is_usable(Path(entry)):
                yield prefix + entry.name
            else:
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", parents | {real})
