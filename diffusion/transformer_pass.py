"""One run's passes through a transformer, with its ControlNets and the fast mode's cache."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import torch
from torch import Tensor

from latentloom.diffusion.attention import shared_kernels
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.families.transformer import Block, Step, Told
from latentloom.diffusion.passes import Row, of_rows
from latentloom.diffusion.patch_tokens import padded
from latentloom.diffusion.regions import Region
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.sd3_control import Controls
from latentloom.diffusion.values import Array, Control, Model, ModelError


@dataclass
class Stack:
    """Takes one prompt's tokens through the blocks.

    With a tolerance it is a first-block cache: while the first block does much what it did in the last whole pass, the
    others are taken to do the same as then.
    """

    tolerance: float
    residuals: Sequence[Tensor] = ()  # of ControlNets, to add after each block
    last: tuple[Tensor, Tensor] | None = field(default=None, init=False)  # what the first block added, and the rest

    def __call__(self, blocks: Sequence[Block], image: Tensor, text: Tensor) -> Tensor:
        def through(index: int, image: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
            text, image = blocks[index](image, text)
            return image + self.residuals[index] if index < len(self.residuals) else image, text

        start, text = through(0, image, text)
        change = start - image if self.tolerance else start
        if self.last and (change - self.last[0]).abs().mean() < self.tolerance * self.last[0].abs().mean():
            return start + self.last[1]
        image = start
        for index in range(1, len(blocks)):
            image, text = through(index, image, text)
        self.last = (change, image - start) if self.tolerance else None
        return image


class TransformerPasses:
    """Each prompt has a pass of its own: their lengths differ, and one picture's tokens already fill a device."""

    def __init__(self, residency: Residency, model: Model, regions: Sequence[Region]) -> None:
        if model.free_u:
            raise ModelError(f"FreeU changes a UNet's skip connections, and {model.label} has none")
        transformer = FAMILIES[model.family].transformer
        assert transformer
        self.transformer, self.device = transformer, residency.device
        self.tolerance = model.shortcuts.tolerance if model.shortcuts else 0
        self.controls = Controls(residency, model, regions)
        self.module = residency.module(model.network, beside=self.controls.networks)
        self.begun: dict[Hashable, tuple[Told, Step]] = {}
        self.stacks: dict[Hashable, Stack] = {}

    def __call__(self, x: Tensor, timestep: float, rows: Sequence[Row], controls: Sequence[Control]) -> Tensor:
        groups = [list(group) for _, group in groupby(rows, key=lambda row: id(row.part))]
        latents = x.split([len(group) for group in groups])
        with shared_kernels(x.device, x.dtype).running():
            outputs = [self._pass(own, timestep, group, controls) for own, group in zip(latents, groups, strict=True)]
        return torch.cat(outputs)

    def _pass(self, x: Tensor, timestep: float, rows: Sequence[Row], controls: Sequence[Control]) -> Tensor:
        (height, width), key = x.shape[2:], tuple(row.identity for row in rows)
        if (reference := rows[0].part.reference) is not None:
            x = torch.cat([x, of_rows(reference, rows)], 1)
        x = padded(x, self.transformer.patch)
        if key not in self.begun:
            told = self._told(rows, x)
            self.begun[key] = told, self.transformer.begin(self.module, told)
        told, step = self.begun[key]
        time = torch.full((len(x),), timestep, device=x.device)  # in float32, whatever the precision
        stack = self.stacks.setdefault((key, *(control.identity for control in controls)), Stack(self.tolerance))
        stack.residuals = self.controls.residuals(controls, self.module, x, (height, width), time, told, rows)
        return step(x, time, stack)[..., :height, :width]

    def _told(self, rows: Sequence[Row], x: Tensor) -> Told:
        signal = rows[0].part.region.signal

        def placed(array: Array) -> Tensor:
            return of_rows(self.device.place(array, "transformer"), rows)

        # Without CLIP, SD3 gets zeros.
        blank = x.new_zeros(len(rows), self.module.config.get("pooled_projection_dim", 0))
        return Told(
            of_rows(rows[0].part.context, rows),
            blank if signal.pooled is None else placed(signal.pooled),
            torch.full((len(rows),), signal.guidance, device=x.device),
            [padded(placed(picture), self.transformer.patch) for picture in signal.pictures],
            (x.shape[2] // self.transformer.patch, x.shape[3] // self.transformer.patch),
        )
