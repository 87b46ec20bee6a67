"""Letting a large array use the memory of the last one."""

import ctypes
import platform

M_TOP_PAD, M_MMAP_THRESHOLD = -2, -3  # see mallopt(3)
KEPT_BYTES = 256 << 20


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, which then clears them for the next layer or node."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TOP_PAD, KEPT_BYTES)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # as far as it would have risen by itself, which the first call stops
