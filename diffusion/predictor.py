"""The clean latent that a denoiser expects under each prompt, with as few passes as their regions allow."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from latentloom.diffusion.latent_space import area
from latentloom.diffusion.noise_levels import NoiseLevels
from latentloom.diffusion.passes import Passes, Placed, Row
from latentloom.diffusion.regions import Region
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.transformer_pass import TransformerPasses
from latentloom.diffusion.unet_pass import UnetPasses
from latentloom.diffusion.values import Control, Model

# Prompts of different lengths share a pass if repeating them to a common length costs at most this factor.
MOST_REPEATS = 4


class Predictor:
    def __init__(
        self, residency: Residency, model: Model, levels: NoiseLevels, prompts: Sequence[Sequence[Region]]
    ) -> None:
        self.model, self.levels, self.device, self.prompt_count = model, levels, residency.device, len(prompts)
        self.passes: Passes = (
            UnetPasses(residency, model)
            if model.network.kind == "unet"
            else TransformerPasses(residency, model, [region for regions in prompts for region in regions])
        )
        self.placed = [self._place(index, region) for index, regions in enumerate(prompts) for region in regions]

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
        signal, target = region.signal, self.device.target
        place = partial(self.device.place, kind=self.model.network.kind)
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
        rows = [Row(part, picture) for part in group for picture in range(len(x))]
        limit, kind = self.device.batch_limit(area(noisy.shape)), self.model.network.kind
        outputs = [
            self.passes(self.device.place(latents * into, kind), timestep, rows[index * limit :][:limit], controls)
            for index, latents in enumerate(noisy.flatten(0, 1).split(limit))
        ]
        return noisy * skip + torch.cat(outputs).float().view_as(noisy) * out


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
        case "flow":
            return 1, 1, -sigma
        case "image":
            return 1, 0, 1
        case "lcm":  # Luo et al. 2023, with its boundary condition on a timestep scaled by 10
            share = 10 * timestep / math.hypot(10 * timestep, 0.5)
            return 1 / spread, share + 1 - share**2, -sigma * share
    return 1 / spread, 1, -sigma
