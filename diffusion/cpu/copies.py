"""Packed float32 copies of a UNet's narrow weights, for layers that see few pixels.

There, widening the weights and laying them out takes as long as the arithmetic. Whether a call uses a copy depends only
on its shape and on the layer's permit, so results repeat: a copy that there is no room to keep is made for each call.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from latentloom.diffusion.cpu import packed

TYPICAL_ROWS = 256
ONCE_FOR_A_PROMPT = ("attn2.to_k", "attn2.to_v")
MayKeep = Callable[[int], bool]  # makes room for so many bytes, if it can


class Copying(nn.Module):
    """A layer that multiplies rows by one matrix, and may use a copy for up to `most_rows` of them."""

    permit: MayKeep | None = None

    def __init__(self, inputs: int, outputs: int, most_rows: int) -> None:
        super().__init__()
        self.narrow_side, self.copy_size = min(inputs, outputs), inputs * outputs * torch.float32.itemsize
        self.most_rows = most_rows
        self.copy: Tensor | None = None

    def matrix(self) -> Tensor:
        """Outputs × inputs, in float32."""
        raise NotImplementedError

    def uses_copy(self, x: Tensor) -> bool:
        return self.permit is not None and x.shape[:-1].numel() <= self.most_rows

    def by_copy(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if (copy := self.copy) is None:
            copy = packed.matrix(self.matrix(), TYPICAL_ROWS)
            self.copy = copy if self.permit and self.permit(self.copy_size) else None
        return packed.product(x, copy, bias)


def permitted(unet: nn.Module, allowance: float, may_keep: MayKeep) -> list[Copying]:
    """Let as many layers copy as fit. The widest come first, since they are deepest and see the fewest pixels."""
    if not torch.cpu.get_capabilities().get("avx2"):
        return []
    named = [(name, layer) for name, layer in unet.named_modules() if isinstance(layer, Copying)]
    chosen = []
    for name, layer in sorted(named, key=lambda pair: (-pair[1].narrow_side, -pair[1].most_rows)):
        if layer.copy_size <= allowance and not name.endswith(ONCE_FOR_A_PROMPT):
            layer.permit, allowance = may_keep, allowance - layer.copy_size
            chosen.append(layer)
        else:
            layer.permit = layer.copy = None
    return chosen
