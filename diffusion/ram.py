"""How much memory a process may count on."""

from pathlib import Path

import psutil

# Where a container sees its own limit, in versions 2 and 1 of Linux's control groups. Without one it reads "max".
LIMIT_FILES = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
# In memory.stat beside those, what is in use and is no cached file, which would give way.
HELD = {"anon", "shmem", "total_rss", "total_shmem"}


def total() -> int:
    return min([psutil.virtual_memory().total, *_limits().values()])


def free() -> int:
    left = (max(0, limit - _held(group)) for group, limit in _limits().items())
    return min([psutil.virtual_memory().available, *left])


def _limits() -> dict[Path, int]:
    limits = {path.parent: path.read_text().strip() for path in LIMIT_FILES if path.exists()}
    return {group: int(limit) for group, limit in limits.items() if limit != "max"}


def _held(group: Path) -> int:
    lines = usage.read_text().splitlines() if (usage := group / "memory.stat").exists() else []
    return sum(int(size) for name, size in map(str.split, lines) if name in HELD)
