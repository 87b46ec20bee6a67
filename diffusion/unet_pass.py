"""One run's passes through a UNet, with its ControlNets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from latentloom.diffusion.control import Controls
from latentloom.diffusion.free_u import free_u
from latentloom.diffusion.passes import Row
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.sharing import Projections, prompt_readers, remembered, shared_start
from latentloom.diffusion.text import stacked
from latentloom.diffusion.values import Control, Model

TOKENS_REMEMBERED = 8 * 77  # with their keys and values, which for SDXL take 0.7 MB a token


class UnetPasses:
    def __init__(self, residency: Residency, model: Model) -> None:
        self.model, self.device = model, residency.device
        self.unet, self.controls = residency.module(model.network), Controls(residency)
        self.readers, self.projections = prompt_readers(self.unet), dict[tuple[object, ...], Projections]()
        self.room = TOKENS_REMEMBERED

    def __call__(self, x: Tensor, timestep: float, rows: Sequence[Row], controls: Sequence[Control]) -> Tensor:
        inputs: dict[str, Any] = {
            "timestep": timestep,
            "encoder_hidden_states": stacked([row.own(row.part.context) for row in rows]),
            "added_cond_kwargs": {
                name: torch.cat([row.own(row.part.extras[name]) for row in rows]) for name in rows[0].part.extras
            },
        }
        residuals = self.controls.residuals(controls, [row.picture for row in rows], x, inputs)
        if references := [row.own(row.part.reference) for row in rows if row.part.reference is not None]:
            x = self.device.place(torch.cat([x, torch.cat(references)], 1))
        prompts = tuple(row.identity for row in rows)
        if (
            prompts not in self.projections
            and (tokens := inputs["encoder_hidden_states"].shape[:2].numel()) <= self.room
        ):
            self.projections[prompts], self.room = {}, self.room - tokens
        known = self.projections.get(prompts)
        with (
            free_u(self.unet, self.model.free_u),
            shared_start(self.unet, 1 if references else _copies(rows)),
            remembered([] if known is None else self.readers, {} if known is None else known),
        ):
            return self.unet(x, **inputs, **residuals, return_dict=False)[0]


def _copies(rows: Sequence[Row]) -> int:
    """How many times over the rows are the same latents."""
    latents = [(row.part.region.window, row.picture) for row in rows]
    copies = latents.count(latents[0])
    return copies if latents == latents[: len(latents) // copies] * copies else 1
