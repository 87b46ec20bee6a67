"""FreeU (Si et al. 2023): strengthen the decoder's own features, and damp the low frequencies of the skipped ones."""

import torch
from torch import Tensor

from latentloom.diffusion.values import FreeU


def reweighted(own: Tensor, skipped: Tensor, settings: FreeU | None, first_width: int) -> tuple[Tensor, Tensor]:
    """Only at the UNet's two deepest widths. The maps have their channels last."""
    width, dtype = own.shape[-1], own.dtype
    if not settings or width not in (4 * first_width, 2 * first_width):
        return own, skipped
    level = int(width == 2 * first_width)
    share = _structure(own) if settings.follows_structure else 1
    boosted = own[..., : width // 2] * (1 + (settings.boosts[level] - 1) * share)
    spectrum = torch.fft.fft2(skipped.float(), dim=(1, 2))
    first_and_last = (slice(None, None, max(1, side - 1)) for side in skipped.shape[1:3])
    spectrum[:, *first_and_last] *= settings.dampings[level]
    damped = torch.fft.ifft2(spectrum, dim=(1, 2)).real
    return torch.cat([boosted.to(dtype), own[..., width // 2 :]], -1), damped.to(dtype).contiguous()


def _structure(features: Tensor) -> Tensor:
    """From 0 at a picture's weakest place to 1 at its strongest."""
    mean = features.float().mean(-1, keepdim=True)
    low, high = mean.amin((1, 2), keepdim=True), mean.amax((1, 2), keepdim=True)
    return (mean - low) / (high - low).clamp(min=1e-12)
