"""A running node's view of its run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from latentloom.engine.errors import Cancelled
from latentloom.engine.events import Listener, Progress
from latentloom.engine.folders import Folders


@dataclass(frozen=True)
class Context:
    node: str
    folders: Folders
    # The text that saved files carry, so that they reopen as workflows.
    metadata: Callable[[], Mapping[str, str]]
    listener: Listener
    is_cancelled: Callable[[], bool]

    def progress(self, done: int, total: int, preview: bytes | None = None) -> None:
        """Report a step. This is also where a cancelled run stops."""
        if self.is_cancelled():
            raise Cancelled
        self.listener(Progress(self.node, done, total, preview))
