"""The function that samplers call: guidance and the inpainting mask, around the network's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from latentloom.diffusion.noise_levels import levels_of
from latentloom.diffusion.predictor import Predictor
from latentloom.diffusion.regions import regions_for
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import Guider, Latent


@dataclass(frozen=True)
class Inpainting:
    mask: Tensor  # 1 where the sampler may paint
    original: Tensor
    noise: Tensor
    sigmas: Sequence[float]


class GuidedDenoiser:
    latest: Tensor
    unguided: Tensor

    def __init__(
        self,
        residency: Residency,
        guider: Guider,
        latent: Latent,
        inpainting: Inpainting | None = None,
        needs_unguided: bool = False,
    ) -> None:
        self.guider, self.inpainting, self.levels = guider, inpainting, levels_of(guider.model.training)
        regions = regions_for(guider.model, guider.prompts, latent)
        # At a scale of 1 the prompt below drops out, and is not computed.
        for index in reversed(range(len(guider.scales))):
            if guider.scales[index] != 1 or needs_unguided:
                break
            regions[index + 1] = []
        self.predict = Predictor(residency, guider.model, self.levels, regions)

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        if not (known := self.inpainting):
            self.latest = self._guided(x, sigma)
        else:
            mask = self._mask(known, sigma)
            outside = known.original * self.levels.signal(sigma) + known.noise * sigma
            clean = self._guided(outside.lerp(x, mask), sigma)
            self.latest = known.original.lerp(clean, mask)
        return self.latest

    def _guided(self, x: Tensor, sigma: float) -> Tensor:
        cleans, scales = self.predict(x, sigma), self.guider.scales
        self.unguided = cleans[-1]

        def guide(index: int) -> Tensor:
            guided = cleans[index + 1].lerp(cleans[index], scales[index])
            return (
                _rescaled(guided, cleans[index], x, sigma, share)
                if (share := self.guider.model.cfg_rescale)
                else guided
            )

        if len(scales) == 1:
            return guide(0)
        if self.guider.is_nested:
            return cleans[2].lerp(guide(0), scales[1])
        return guide(1) + (cleans[0] - cleans[1]) * scales[0]  # Brooks et al. 2022, equation 3

    def _mask(self, known: Inpainting, sigma: float) -> Tensor:
        """In differential diffusion (Levin and Fried 2023), the stronger the mask, the earlier painting starts."""
        if not (hardness := self.guider.model.mask_hardness):
            return known.mask
        first, now, last = map(
            self.levels.timestep, (known.sigmas[0], sigma, max(known.sigmas[-1], self.levels.lowest))
        )
        threshold = (now - last) / (first - last) if first != last else 1
        return known.mask.lerp((known.mask >= threshold).float(), hardness)


def _rescaled(guided: Tensor, positive: Tensor, x: Tensor, sigma: float, share: float) -> Tensor:
    """Lin et al. 2023, equations 15 and 16: give the guided v the spread of the unguided one."""
    origin = x / (sigma**2 + 1)
    spreads = [(clean - origin).std((1, 2, 3), keepdim=True) for clean in (positive, guided)]
    return origin + (guided - origin) * (1 - share + share * spreads[0] / spreads[1])
