"""A small workflow can use one part many times over. What it comes to has the same limit as a file."""

from latentloom.engine import limits
from latentloom.engine.errors import malformed


class Expansion:
    def __init__(self) -> None:
        self._size = 0

    def add(self, part: object, times: int = 1) -> None:
        """Call it before the copies are made."""
        self._size += times * len(part if isinstance(part, str) else repr(part))
        if self._size > limits.WORKFLOW_BYTES:
            raise malformed(f"the workflow expands to over the limit of {limits.WORKFLOW_BYTES >> 20} MB")
