"""Nodes that misbehave on request, for testing the server."""

import errno
import os
import time
from typing import Literal

from latentloom.plugin import Context, Image, node


@node("Linger", category="test")
def linger(image: Image, context: Context, steps: int = 100_000, preview_bytes: int = 0) -> Image:
    """Take a millisecond for each step."""
    for step in range(steps):
        time.sleep(0.001)
        context.progress(step + 1, steps, bytes(preview_bytes) or None)
    return image


@node("Misbehave", category="test")
def misbehave(
    image: Image, how: Literal["crash", "crash once", "exhaust", "fill", "raise", "hang"], context: Context
) -> Image:
    """Go wrong in the way asked for."""
    print("noise on standard output")
    with (context.folders.data / "attempts").open("a") as attempts:
        attempts.write("x")
        is_first = attempts.tell() == 1
    if how == "crash" or (how == "crash once" and is_first):
        os._exit(3)
    if how == "hang":
        time.sleep(600)
    if error := {"exhaust": MemoryError(), "fill": OSError(errno.ENOSPC, "No space left"), "raise": KeyError("x")}.get(
        how
    ):
        raise error
    return image
