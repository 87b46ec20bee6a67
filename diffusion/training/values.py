"""What the training nodes pass to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from latentloom.diffusion.values import Array, Clip, Cue, WeightsFile


@dataclass(frozen=True)
class Example:
    path: Path
    caption: str | None
    size: tuple[int, int]  # the width and height of its bucket


@dataclass(frozen=True)
class Dataset:
    examples: tuple[Example, ...]

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(str(example.path) for example in self.examples)


@dataclass(frozen=True)
class DatasetLatents:
    paths: tuple[str, ...]
    samples: tuple[Array, ...]  # each of them channels × height × width


@dataclass(frozen=True)
class DatasetTexts:
    paths: tuple[str, ...]
    clip: Clip
    captions: tuple[str, ...]
    encodings: tuple[tuple[str, Cue], ...]  # of each distinct caption, and of the empty one


@dataclass(frozen=True)
class TrainingPlan:
    steps: int
    batch_size: int = 1
    accumulation: int = 1
    learning_rate: float = 1e-4
    optimizer: Literal["adamw", "muon"] = "adamw"
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: int = 0
    ema_decay: float = 0
    caption_dropout: float = 0.1
    checkpoints_gradients: bool = False
    mixes_precision: bool = True
    seed: int = 0


@dataclass(frozen=True)
class Weights:
    """A trained LoRA or embedding, as a file that other programs read."""

    file: WeightsFile


@dataclass(frozen=True)
class Losses:
    values: Array  # one for each step
