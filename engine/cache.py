"""Node results by key, in memory and on disk, each tier within a budget of bytes."""

import hashlib
import logging
import os
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from latentloom.engine import values
from latentloom.engine.atomic import replace_file

log = logging.getLogger(__name__)

Result = tuple[Any, ...]
FORMAT = b"latentloom cache 1"
DIGEST_BYTES = 32
# What a result must have cost to be stored. The job waits for the write, at about 100 MB a second on a slow machine,
# and that should add no more than a quarter to the node's time.
SECONDS_PER_ENTRY = 0.01
BYTES_PER_SECOND = 25e6
# A large result that took little longer than a copy is fleeting. Keeping it for long would cost about as much as making
# it again, since later jobs would have to get new memory from the system.
FLEETING_BYTES = 16e6
FLEETING_BYTES_PER_SECOND = 250e6


class MemoryTier:
    def __init__(self, budget: int) -> None:
        self.budget, self.used = budget, 0
        self._entries: OrderedDict[str, tuple[Result, int]] = OrderedDict()
        self._fleeting: set[str] = set()
        self._last_job: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def get(self, key: str) -> Result | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: str, result: Result, size: int, is_fleeting: bool = False) -> None:
        if size > self.budget or key in self._entries:
            return
        self._entries[key] = (result, size)
        self.used += size
        if is_fleeting:
            self._fleeting.add(key)
        while self.used > self.budget:
            self._drop(next(iter(self._entries)))

    def turn_to(self, job: set[str]) -> None:
        """Given the keys of the job that starts, drop the fleeting results that neither it nor the one before has."""
        if job != self._last_job:
            for key in self._fleeting - job - self._last_job:
                self._drop(key)
            self._last_job = job

    def clear(self) -> None:
        self._entries.clear()
        self._fleeting.clear()
        self.used = 0

    def _drop(self, key: str) -> None:
        self.used -= self._entries.pop(key)[1]
        self._fleeting.discard(key)


class DiskEntry(NamedTuple):
    last_used: int
    size: int
    path: str


class DiskTier:
    """One checksummed file for each key. Any number of processes may share the folder, with no locks."""

    def __init__(self, folder: Path, budget: int) -> None:
        self.folder, self.budget = folder, budget
        self._room = 0  # bytes that may be written before the folder is measured again

    def __contains__(self, key: str) -> bool:
        return (self.folder / key).exists()

    def get(self, key: str) -> bytes | None:
        path = f"{self.folder}/{key}"  # a miss is the hot path of a new graph, and a Path costs more than the lookup
        try:
            with open(path, "rb") as file:  # noqa: PTH123
                checksum, data = file.read(DIGEST_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def put(self, key: str, data: bytes) -> None:
        size = DIGEST_BYTES + len(data)
        if size > self.budget:
            return
        try:
            if size > self._room:
                self._make_room(size)
            replace_file(self.folder / key, _checksum(key, data), data)
            self._room -= size
        except OSError as error:
            log.warning("A result was not cached on disk: %s", error)

    def entries(self) -> list[DiskEntry]:
        found = []
        for entry in list(os.scandir(self.folder)) if self.folder.is_dir() else ():
            with suppress(FileNotFoundError):  # another process has just evicted it
                status = entry.stat()
                if _is_ours(entry.name):
                    found.append(DiskEntry(status.st_mtime_ns, status.st_size, entry.path))
        return found

    def clear(self) -> None:
        for entry in self.entries():
            Path(entry.path).unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Evict the least recently used, and a twentieth more, so that most writes need no listing."""
        self._room = max(size, self.budget // 20)
        entries = sorted(self.entries(), reverse=True)
        used = sum(entry.size for entry in entries)
        while used + self._room > self.budget:
            oldest = entries.pop()
            Path(oldest.path).unlink(missing_ok=True)
            used -= oldest.size


def _checksum(key: str, data: bytes) -> bytes:
    checksum = hashlib.sha256(FORMAT + key.encode())
    checksum.update(data)
    return checksum.digest()


def _is_ours(name: str) -> bool:
    """Whether the cache wrote a file, since `--data` may point at a folder whose cache/ holds other things."""
    return name.endswith(".partial") or (len(name) == 2 * DIGEST_BYTES and not name.strip("0123456789abcdef"))


class Cache:
    def __init__(self, folder: Path, memory_budget: int, disk_budget: int) -> None:
        self.memory = MemoryTier(memory_budget)
        self.disk = DiskTier(folder, disk_budget)

    def get(self, key: str, annotation: Any) -> Result | None:
        """None too if a file that the result refers to has gone."""
        result = self._find(key, annotation)
        return result if all(path.exists() for path in set(values.paths_in(result))) else None

    def _find(self, key: str, annotation: Any) -> Result | None:
        if (result := self.memory.get(key)) is not None:
            return result
        if (data := self.disk.get(key)) is None:
            return None
        try:
            result = values.decode(data, annotation)
        except KeyError:  # it holds a class that the node's signature does not name
            return None
        self.memory.put(key, result, values.size_of(result))
        return result

    def put(self, key: str, result: Result, seconds: float) -> None:
        """Keep a frozen result that would take `seconds` to compute again."""
        size = values.size_of(result)
        self.memory.put(key, result, size, size > max(FLEETING_BYTES, seconds * FLEETING_BYTES_PER_SECOND))
        if seconds > SECONDS_PER_ENTRY + size / BYTES_PER_SECOND and size < self.disk.budget:
            self.disk.put(key, values.encode(result))
