"""A running node's view of its run."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from latentloom.engine.errors import Cancelled
from latentloom.engine.events import Listener, Progress
from latentloom.engine.folders import Folders
from latentloom.engine.graph import Graph

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    node: str
    key: str  # the same whenever the node has the same work to do
    graph: Graph
    folders: Folders
    # The text that saved files carry, so that they reopen as workflows: this run's, or the Graph that it is given.
    metadata: Callable[..., Mapping[str, str]]
    listener: Listener
    is_cancelled: Callable[[], bool]

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A folder for what is too large or too dear for the cache. The same work finds it again, even after a kill.

        Another worker with the same work waits for it, and then finds the result there.
        """
        from filelock import FileLock, Timeout  # slow to import

        (folder := self.folders.data / "work" / self.key[:32]).mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder.with_suffix(".lock")).acquire(cancel_check=self.is_cancelled)
        except Timeout:
            raise Cancelled from None
        with held:
            yield folder

    def progress(self, done: int, total: int, preview: bytes | None = None, loss: float | None = None) -> None:
        """Report a step. This is also where a cancelled run stops."""
        if self.is_cancelled():
            raise Cancelled
        # A NumPy or torch number could not be stored, nor cross to a server that has no torch.
        self.listener(Progress(self.node, int(done), int(total), preview, None if loss is None else float(loss)))

    def counted(self, items: Collection[T]) -> Iterator[T]:
        """The items, with each reported as a step."""
        for done, item in enumerate(items, 1):
            yield item
            self.progress(done, len(items))
