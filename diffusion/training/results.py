"""A finished run's files. Once they are there, the same work is not done again."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from safetensors.torch import save_file
from torch import Tensor

from latentloom.diffusion.training.values import Losses
from latentloom.diffusion.values import WeightsFile


def kept(
    folder: Path, name: str, train: Callable[[], tuple[Mapping[str, Tensor], Losses]]
) -> tuple[WeightsFile, Losses]:
    path, record = folder / f"{name}.safetensors", folder / "losses.npy"
    if not (path.exists() and record.exists()):
        tensors, losses = train()
        np.save(record, losses.values)
        save_file(
            {key: tensor.contiguous() for key, tensor in tensors.items()}, partial := path.with_suffix(".partial")
        )
        partial.replace(path)
        (folder / "progress.pt").unlink(missing_ok=True)
    return WeightsFile.own(path), Losses(np.load(record))
