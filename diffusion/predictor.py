"""The clean latent that a UNet expects under each prompt, with as few passes as their regions allow."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from latentloom.diffusion.control import Controls
from latentloom.diffusion.free_u import free_u
from latentloom.diffusion.noise_levels import NoiseLevels
from latentloom.diffusion.regions import Region
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.sharing import Projections, prompt_readers, remembered, shared_start
from latentloom.diffusion.text import stacked
from latentloom.diffusion.values import Control, Model

# Prompts of different lengths share a pass if repeating them to a common length costs at most this factor.
MOST_REPEATS = 4
TOKENS_REMEMBERED = 8 * 77  # with their keys and values, which for SDXL take 0.7 MB a token


class Placed(NamedTuple):
    """A region, with its tensors on the device."""

    prompt: int
    region: Region
    weight: Tensor
    context: Tensor
    extras: dict[str, Tensor]
    reference: Tensor | None


class Predictor:
    def __init__(
        self, residency: Residency, model: Model, levels: NoiseLevels, prompts: Sequence[Sequence[Region]]
    ) -> None:
        self.model, self.levels, self.device, self.prompt_count = model, levels, residency.device, len(prompts)
        self.unet, self.controls = residency.module(model.network), Controls(residency)
        self.placed = [self._place(index, region) for index, regions in enumerate(prompts) for region in regions]
        self.readers, self.projections = prompt_readers(self.unet), dict[tuple[int, ...], Projections]()
        self.room = TOKENS_REMEMBERED

    def __call__(self, x: Tensor, sigma: float) -> list[Tensor]:
        """Where regions overlap, the weighted mean; where there is none, zero."""
        sums = [torch.zeros_like(x) for _ in range(self.prompt_count)]
        weights = [torch.full_like(x, 1e-37) for _ in sums]
        for controls, group in self._groups(sigma):
            for part, clean in zip(group, self._predict(x, sigma, group, controls), strict=True):
                sums[part.prompt][..., *part.region.window] += clean * part.weight
                weights[part.prompt][..., *part.region.window] += part.weight
        return [total / weight for total, weight in zip(sums, weights, strict=True)]

    def _place(self, prompt: int, region: Region) -> Placed:
        signal, place, target = region.signal, self.device.place, self.device.target
        extras = {}
        if signal.sizes and signal.pooled is not None:
            # The sizes stay in float32: bfloat16 cannot tell 1016 from 1018.
            extras = {
                "text_embeds": place(signal.pooled),
                "time_ids": torch.tensor([signal.sizes], device=target).float(),
            }
        reference = None if signal.reference is None else place(signal.reference[..., *region.window])
        return Placed(
            prompt, region, torch.tensor(region.weight, device=target), place(signal.context), extras, reference
        )

    def _is_due(self, span: tuple[float, float], sigma: float) -> bool:
        return self.levels.at_fraction(span[1]) <= sigma <= self.levels.at_fraction(span[0])

    def _groups(self, sigma: float) -> Iterator[tuple[list[Control], list[Placed]]]:
        groups: dict[object, tuple[list[Control], list[Placed]]] = {}
        for part in self.placed:
            if self._is_due(part.region.span, sigma):
                controls = [control for control in part.region.controls if self._is_due(control.span, sigma)]
                likeness = (part.weight.shape[-2:], *(control.identity for control in controls))
                groups.setdefault(likeness, (controls, []))[1].append(part)
        for controls, group in groups.values():
            lengths = [part.context.shape[1] for part in group]
            is_stackable = math.lcm(*lengths) <= MOST_REPEATS * min(lengths)
            yield from ((controls, parts) for parts in ([group] if is_stackable else [[part] for part in group]))

    def _predict(self, x: Tensor, sigma: float, group: list[Placed], controls: list[Control]) -> Tensor:
        """For every region and every latent, in that order of dimensions."""
        noisy = torch.stack([x[..., *part.region.window] for part in group])
        timestep = self.levels.timestep(sigma)
        into, skip, out = _coefficients(self.model.training.prediction, sigma, timestep)
        rows = [(region, picture) for region in range(len(group)) for picture in range(len(x))]
        limit = self.device.batch_limit(noisy.shape[-2] * noisy.shape[-1])
        with free_u(self.unet, self.model.free_u):
            outputs = [
                self._pass(
                    self.device.place(latents * into),
                    timestep,
                    [(group[r], p) for r, p in rows[i * limit :][:limit]],
                    controls,
                )
                for i, latents in enumerate(noisy.flatten(0, 1).split(limit))
            ]
        return noisy * skip + torch.cat(outputs).float().view_as(noisy) * out

    def _pass(self, x: Tensor, timestep: float, rows: list[tuple[Placed, int]], controls: list[Control]) -> Tensor:
        inputs: dict[str, Any] = {
            "timestep": timestep,
            "encoder_hidden_states": stacked([part.context for part, _ in rows]),
            "added_cond_kwargs": {
                name: torch.cat([part.extras[name] for part, _ in rows]) for name in rows[0][0].extras
            },
        }
        residuals = self.controls.residuals(controls, [picture for _, picture in rows], x, inputs)
        if references := [part.reference[picture] for part, picture in rows if part.reference is not None]:
            x = self.device.place(torch.cat([x, torch.stack(references)], 1))
        prompts = tuple(id(part) for part, _ in rows)
        if (
            prompts not in self.projections
            and (tokens := inputs["encoder_hidden_states"].shape[:2].numel()) <= self.room
        ):
            self.projections[prompts], self.room = {}, self.room - tokens
        known = self.projections.get(prompts)
        with (
            shared_start(self.unet, 1 if references else _copies(rows)),
            remembered([] if known is None else self.readers, {} if known is None else known),
        ):
            return self.unet(x, **inputs, **residuals, return_dict=False)[0]


def _copies(rows: list[tuple[Placed, int]]) -> int:
    """How many times over the rows are the same latents."""
    latents = [(part.region.window, picture) for part, picture in rows]
    copies = latents.count(latents[0])
    return copies if latents == latents[: len(latents) // copies] * copies else 1


def _coefficients(prediction: str, sigma: float, timestep: float) -> tuple[float, float, float]:
    """The clean latent is skip × x + out × unet(into × x). Karras et al. 2022, equation 7."""
    spread = math.hypot(sigma, 0.5 if prediction == "edm" else 1)
    match prediction:
        case "v":
            return 1 / spread, 1 / spread**2, -sigma / spread
        case "edm":
            return 1 / spread, 0.25 / spread**2, 0.5 * sigma / spread
        case "x0":
            return 1 / spread, 0, 1
        case "image":
            return 1, 0, 1
        case "lcm":  # Luo et al. 2023, with its boundary condition on a timestep scaled by 10
            share = 10 * timestep / math.hypot(10 * timestep, 0.5)
            return 1 / spread, share + 1 - share**2, -sigma * share
    return 1 / spread, 1, -sigma
