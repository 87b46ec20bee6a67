"""What the executor reports while it runs. It does not know who listens."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class SavedFile:
    filename: str
    subfolder: str
    type: str  # the folder: output or temp


@dataclass(frozen=True)
class Saved:
    """What an output node returns: the files it wrote."""

    kind: str  # images, latents, checkpoints or texts
    files: tuple[SavedFile, ...]
    name: str | None = None  # among the workflow's named outputs


@dataclass(frozen=True)
class Planned:
    cached: tuple[str, ...]
    to_run: tuple[str, ...]
    types: Mapping[str, str]  # of all those nodes


@dataclass(frozen=True)
class NodeStarted:
    node: str


@dataclass(frozen=True)
class Progress:
    node: str
    done: int
    total: int
    preview: bytes | None = None  # a JPEG
    loss: float | None = None  # of a training step


@dataclass(frozen=True)
class NodeFinished:
    node: str
    seconds: float
    saved: Saved | None = None


Event = Planned | NodeStarted | Progress | NodeFinished
Listener = Callable[[Event], None]
