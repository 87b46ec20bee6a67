"""Linear layers that do not keep their weights ready to use, but expand them for each call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from latentloom.diffusion import strassen
from latentloom.diffusion.stored import Stored

WEIGHTS_THAT_FIT_A_CACHE = 2**20


class CompactLinear(nn.Module):
    """Its weight stays as the file holds it, and is expanded for each call. LoRAs go beside it, not into it."""

    def __init__(self, weight: Stored, bias: Tensor | None, factors: Sequence[tuple[Tensor, Tensor]] = ()) -> None:
        super().__init__()
        self.data, self.coding = nn.Buffer(weight.data), weight.coding
        self.scale = None if weight.scale is None else nn.Buffer(weight.scale)
        self.bias = None if bias is None else nn.Buffer(bias)
        self.up = nn.Buffer(torch.cat([up for up, _ in factors], 1)) if factors else None
        self.down = nn.Buffer(torch.cat([down for _, down in factors])) if factors else None

    def forward(self, x: Tensor) -> Tensor:
        result = product(x, Stored(self.data, self.scale, self.coding), self.bias)
        if self.up is not None and self.down is not None:
            result += x @ self.down.T.to(x.dtype) @ self.up.T.to(x.dtype)
        return result


def product(x: Tensor, weight: Stored, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    if x.is_cpu and strassen.pays(x, len(weight.data)):
        result = strassen.linear(x, weight)
        return result if bias is None else result.add_(bias)
    count = max(WEIGHTS_THAT_FIT_A_CACHE // x.shape[-1] // 64 * 64, x.shape[:-1].numel(), 64)
    if not x.is_cpu or len(weight.data) <= count:
        return functional.linear(x, weight.expanded(x.dtype), bias)
    # Piece by piece, so that the expanded weights never leave the processor's cache.
    rows = x.flatten(0, -2)
    result = x.new_zeros(len(rows), len(weight.data)) if bias is None else bias.repeat(len(rows), 1)
    for piece, out in zip(weight.pieces(count), result.split(count, 1), strict=True):
        out.addmm_(rows, piece.expanded(x.dtype).T)
    return result.unflatten(0, x.shape[:-1])


class StreamedLinear(nn.Module):
    """Its weights are on the device only during a call. `bring` gives the layer in the host's memory."""

    def __init__(self, bring: Callable[[], CompactLinear]) -> None:
        super().__init__()
        self.bring = bring

    def forward(self, x: Tensor) -> Tensor:
        layer = self.bring()
        copies = {name: tensor.to(x.device, non_blocking=x.is_cuda) for name, tensor in layer.named_buffers()}
        return functional_call(layer, copies, x)
