"""What nodes pass to each other. A model here is a description of weights, never the weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Prediction = Literal["eps", "v"]


class ModelError(ValueError):
    """A model file or a use of it that cannot work."""


@dataclass(frozen=True)
class WeightsFile:
    """One state of a file: replacing the file gives another value, and so other weights in memory."""

    path: Path
    stamp: tuple[int, ...]

    @classmethod
    def at(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path, (status.st_size, status.st_mtime_ns))


@dataclass(frozen=True)
class Network:
    kind: Literal["unet", "vae", "clip"]
    file: WeightsFile
    prefix: str  # of its keys within the file
    naming: Literal["ldm", "diffusers"]
    config: str  # the JSON that its module is built from


@dataclass(frozen=True)
class Training:
    """How a denoiser was trained: what it predicts, and at which levels of noise."""

    prediction: Prediction = "eps"
    zero_terminal_snr: bool = False
    beta_start: float = 0.00085
    beta_end: float = 0.012


@dataclass(frozen=True)
class Model:
    family: str
    network: Network
    training: Training


@dataclass(frozen=True)
class Clip:
    family: str
    network: Network | None  # None where the checkpoint was saved without it
    layer: int = -1


@dataclass(frozen=True)
class Vae:
    network: Network | None


@dataclass(frozen=True)
class Conditioning:
    family: str
    context: Array  # 1 × tokens × width


@dataclass(frozen=True)
class Latent:
    samples: Array  # batch × channels × height × width, as the VAE gives and takes them
