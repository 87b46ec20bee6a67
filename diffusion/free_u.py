"""FreeU (Si et al. 2023): strengthen the decoder's own features, and damp the low frequencies of the skipped ones."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor


@contextmanager
def free_u(unet: Any, settings: tuple[float, float, float, float] | None) -> Iterator[None]:
    with ExitStack() as hooks:
        if settings:
            widths, (b1, b2, s1, s2) = unet.config.block_out_channels, settings
            by_width, own = {4 * widths[0]: (b1, s1), 2 * widths[0]: (b2, s2)}, widths[-1]
            for resnet in (resnet for block in unet.up_blocks for resnet in block.resnets):
                if own in by_width:
                    hooks.enter_context(resnet.register_forward_pre_hook(partial(_reweighted, own, *by_width[own])))
                own = resnet.out_channels
        yield


def _reweighted(width: int, boost: float, damping: float, _: object, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A decoder block's input is its own `width` channels, followed by the skipped ones."""
    own, skipped = inputs[0][:, :width].float(), inputs[0][:, width:].float()
    structure = own.mean(1, keepdim=True)
    low, high = structure.amin((2, 3), keepdim=True), structure.amax((2, 3), keepdim=True)
    boosted = own[:, : width // 2] * (1 + (boost - 1) * (structure - low) / (high - low).clamp(min=1e-12))
    spectrum = torch.fft.fft2(skipped)
    lowest = (torch.tensor([0, side - 1]).unique() for side in skipped.shape[2:])
    spectrum[..., *torch.meshgrid(*lowest, indexing="ij")] *= damping
    joined = torch.cat([boosted, own[:, width // 2 :], torch.fft.ifft2(spectrum).real], 1)
    return joined.to(inputs[0].dtype), *inputs[1:]
