"""Naming and writing the files that output nodes save."""

import os
import re
from datetime import datetime
from functools import lru_cache
from pathlib import Path, PurePosixPath

from latentloom.engine.atomic import create_file
from latentloom.engine.errors import BadValue, brief
from latentloom.engine.events import SavedFile
from latentloom.engine.folders import Folders, inside
from latentloom.engine.inputs import Text

DATE_FIELDS = {"year": "yyyy", "month": "MM", "day": "dd", "hour": "hh", "minute": "mm", "second": "ss"}
LONGEST_STEM_BYTES = 230
# All but a drive's colon, which stays so that C:/ is refused. "A: a cat" is a name.
FORBIDDEN = re.compile(r'[<>"|?*\x01-\x1f]|(?<!^[A-Za-z]):|:(?![/\\])')
NUMBERED = re.compile(r"(.*)_(\d{1,9})_(\.\w+)")


class Prefix(Text):
    """The start of a file name, which may hold subfolders and %tokens%."""

    def coerce(self, value: object, folders: Folders) -> str:
        prefix = super().coerce(value, folders)
        _split(folders.output, expand(prefix))
        return prefix


def expand(prefix: str, now: datetime | None = None, **tokens: int) -> str:
    moment = now or datetime.now()

    def token(match: re.Match[str]) -> str:
        name = match[1]
        if name in DATE_FIELDS or name.startswith("date:"):
            return _format_date(DATE_FIELDS.get(name) or name.removeprefix("date:"), moment)
        return str(tokens.get(name, match[0]))

    return re.sub(rf"%(date:[^%]+|{'|'.join([*DATE_FIELDS, *tokens])})%", token, prefix)


def _format_date(pattern: str, moment: datetime) -> str:
    parts = {
        "y": moment.year,
        "M": moment.month,
        "d": moment.day,
        "h": moment.hour,
        "m": moment.minute,
        "s": moment.second,
    }

    def field(match: re.Match[str]) -> str:
        number = parts[match[0][0]]
        return str(number % 100 if match[0] == "yy" else number).zfill(len(match[0]))

    return re.sub(r"yyyy|yy|MM?|dd?|hh?|mm?|ss?", field, pattern)


def _split(root: Path, prefix: str) -> tuple[Path, str]:
    """The folder and the stem, without the characters that Windows forbids, so that names agree everywhere."""
    *parts, stem = FORBIDDEN.sub("_", prefix).replace("\\", "/").split("/")
    if len(stem.encode()) > LONGEST_STEM_BYTES:
        raise BadValue(f"{brief(stem)} is too long for a file name")
    subfolder = "".join(f"{part.rstrip('. ') or part}/" for part in parts)
    return inside(root, f"{subfolder}{stem}_").parent, stem or "image"


def save(folders: Folders, folder_name: str, prefix: str, suffix: str, data: bytes) -> SavedFile:
    """Write PREFIX_00001_.SUFFIX or the next free number. Nothing is ever overwritten."""
    root = folders.root(folder_name)
    folder, stem = _split(root, prefix)
    folder.mkdir(parents=True, exist_ok=True)
    numbers = _highest_numbers(folder)
    number = numbers.get(stem, 0) + 1
    while not create_file(folder / (name := f"{stem}_{number:05}_{suffix}"), data):
        number += 1
    numbers[stem] = number
    return SavedFile(name, "/".join(folder.relative_to(root).parts), folder_name)


def reserve_like(folders: Folders, file: SavedFile) -> SavedFile:
    """An empty file with the prefix and suffix of one that was saved elsewhere, under the next number here."""
    numbered, name = NUMBERED.fullmatch(file.filename), PurePosixPath(file.filename)
    stem, suffix = (numbered[1], numbered[3]) if numbered else (name.stem, name.suffix)
    folder_name = "temp" if file.type == "temp" else "output"
    return save(folders, folder_name, f"{file.subfolder or '.'}/{stem}", suffix, b"")


def path_of(folders: Folders, file: SavedFile) -> Path:
    return inside(inside(folders.root(file.type), file.subfolder), file.filename)


@lru_cache(maxsize=64)
def _highest_numbers(folder: Path) -> dict[str, int]:
    """By stem. `save` keeps it up to date, so that a large folder is listed only once."""
    highest: dict[str, int] = {}
    for match in filter(None, map(NUMBERED.fullmatch, os.listdir(folder))):  # noqa: PTH208
        highest[match[1]] = max(highest.get(match[1], 0), int(match[2]))
    return highest
