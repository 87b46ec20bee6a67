"""FreeU (Si et al. 2023): strengthen the decoder's own features, and damp the low frequencies of the skipped ones."""

import torch
from torch import Tensor

FreeU = tuple[float, float, float, float]  # b1, b2, s1, s2


def reweighted(own: Tensor, skipped: Tensor, settings: FreeU | None, first_width: int) -> tuple[Tensor, Tensor]:
    """Only at the UNet's two deepest widths. The maps have their channels last."""
    width, dtype = own.shape[-1], own.dtype
    if not settings or width not in (4 * first_width, 2 * first_width):
        return own, skipped
    boost, damping = settings[::2] if width == 4 * first_width else settings[1::2]
    structure = own.float().mean(-1, keepdim=True)
    low, high = structure.amin((1, 2), keepdim=True), structure.amax((1, 2), keepdim=True)
    boosted = own[..., : width // 2] * (1 + (boost - 1) * (structure - low) / (high - low).clamp(min=1e-12))
    spectrum = torch.fft.fft2(skipped.float(), dim=(1, 2))
    first_and_last = (slice(None, None, max(1, side - 1)) for side in skipped.shape[1:3])
    spectrum[:, *first_and_last] *= damping
    damped = torch.fft.ifft2(spectrum, dim=(1, 2)).real
    return torch.cat([boosted.to(dtype), own[..., width // 2 :]], -1), damped.to(dtype).contiguous()
