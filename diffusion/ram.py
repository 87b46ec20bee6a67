"""How much memory a process may count on."""

from pathlib import Path

import psutil

# Where a container sees its own limit, in versions 2 and 1 of Linux's control groups. Without one it reads "max".
LIMIT_FILES = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


def total() -> int:
    limits = (path.read_text().strip() for path in LIMIT_FILES if path.exists())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit != "max")])
