"""One run's passes through a UNet, with its ControlNets and T2I-Adapters."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from latentloom.diffusion.control import Hints
from latentloom.diffusion.fused.blocks import for_each_row
from latentloom.diffusion.fused.unet import Conditioned, Prompts, Steering
from latentloom.diffusion.passes import Row, of_rows
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.shortcuts import Forecasts
from latentloom.diffusion.text import stacked
from latentloom.diffusion.values import Control, Model

# For the prompts' keys and values, which for SDXL take 0.3 MB a token in half precision.
SHARE_OF_MEMORY = 0.02


class UnetPasses:
    def __init__(self, residency: Residency, model: Model) -> None:
        self.model, self.device = model, residency.device
        self.unet, self.hints = residency.module(model.network), Hints(residency)
        self._prompts, self._room = dict[Hashable, Prompts](), self.device.memory * SHARE_OF_MEMORY
        self._forecasts = Forecasts(model.shortcuts.deep_every) if model.shortcuts else None

    def __call__(self, x: Tensor, timestep: float, rows: Sequence[Row], controls: Sequence[Control]) -> Tensor:
        references = [row.own(row.part.reference) for row in rows if row.part.reference is not None]
        distinct = rows if references else rows[: len(rows) // _copies(rows)]
        x = x[: len(distinct)].permute(0, 2, 3, 1)
        batch = (*(row.identity for row in rows), *(control.identity for control in controls))
        forecast = self._forecasts.of(batch, timestep) if self._forecasts else None
        guess = forecast.guess(x) if forecast else None
        sums: dict[str, list[Tensor]] = {"controlnet": [], "adapter": []}
        for control in controls:
            module, hints = self.hints.prepared(control, *x.shape[1:3])
            maps = [of_rows(hint, distinct) for hint in hints]
            if (kind := control.net.network.kind) == "controlnet":
                maps = module(x, timestep, self._read(module, rows), *maps, guess is not None)
            sums[kind] = _accumulated(sums[kind], maps, control, len(rows))
        shown = torch.cat([x, torch.cat(references).permute(0, 2, 3, 1)], -1) if references else x
        steering = Steering(sums["controlnet"], sums["adapter"], self.model.free_u)
        output, deep = self.unet(shown, timestep, self._read(self.unet, rows), steering, guess)
        if forecast and guess is None:
            forecast.learn(x, deep)
        return output.permute(0, 3, 1, 2)

    def _read(self, network: Conditioned, rows: Sequence[Row]) -> Prompts:
        if prompts := self._prompts.get(key := (network, *(row.identity for row in rows))):
            return prompts
        extras = {name: torch.cat([row.own(row.part.extras[name]) for row in rows]) for name in rows[0].part.extras}
        prompts = network.read(stacked([row.own(row.part.context) for row in rows]), extras)
        if (size := prompts.keys_and_values.nbytes) <= self._room:
            self._prompts[key], self._room = prompts, self._room - size
        return prompts


def _accumulated(sums: list[Tensor], maps: Sequence[Tensor], control: Control, rows: int) -> list[Tensor]:
    maps = [for_each_row(one.mean((1, 2), keepdim=True) if control.net.is_averaged else one, rows) for one in maps]
    if not sums:
        return [one * control.strength for one in maps]
    return [total.add(one, alpha=control.strength) for total, one in zip(sums, maps, strict=True)]


def _copies(rows: Sequence[Row]) -> int:
    """How many times over the rows are the same latents."""
    latents = [(row.part.region.window, row.picture) for row in rows]
    copies = latents.count(latents[0])
    return copies if latents == latents[: len(latents) // copies] * copies else 1
