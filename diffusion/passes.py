"""What the predictor asks of a network of any architecture."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from latentloom.diffusion.regions import Region
from latentloom.diffusion.values import Control


class Placed(NamedTuple):
    """A region, with its tensors on the device. Each has one entry for all the pictures, or one for each."""

    prompt: int
    region: Region
    weight: Tensor
    context: Tensor
    extras: dict[str, Tensor]
    reference: Tensor | None


class Row(NamedTuple):
    """One picture of the batch, under one region's prompt."""

    part: Placed
    picture: int

    @property
    def identity(self) -> Hashable:
        return id(self.part), self.picture

    def own(self, tensor: Tensor) -> Tensor:
        return tensor[self.picture % len(tensor), None]


def of_rows(tensor: Tensor, rows: Sequence[Row]) -> Tensor:
    return torch.cat([row.own(tensor) for row in rows])


class Passes(Protocol):
    """Made for one run, so that it may keep whatever does not change from step to step."""

    def __call__(self, x: Tensor, timestep: float, rows: Sequence[Row], controls: Sequence[Control]) -> Tensor:
        """The network's output for each row."""
