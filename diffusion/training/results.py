"""A finished run's files. Once they are there, the same work is not done again."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from torch import Tensor

from latentloom.diffusion.training.values import Losses
from latentloom.diffusion.values import WeightsFile
from latentloom.diffusion.weights import write_tensors

PROGRESS = "progress.pt"


@contextmanager
def lasting(path: Path) -> Iterator[Path]:
    """A path to write to. Once that is safely on the disk, it takes the real one's place."""
    yield (partial := path.with_stem("partial"))
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(path)


def kept(
    folder: Path, name: str, train: Callable[[], tuple[Mapping[str, Tensor], Losses]]
) -> tuple[WeightsFile, Losses]:
    path, record = folder / f"{name}.safetensors", folder / "losses.npy"
    if not (path.exists() and record.exists()):
        tensors, losses = train()
        with lasting(record) as partial:
            np.save(partial, losses.values)
        with lasting(path) as partial:
            write_tensors(tensors, partial)
        (folder / PROGRESS).unlink(missing_ok=True)
    return WeightsFile.own(path), Losses(np.load(record))
