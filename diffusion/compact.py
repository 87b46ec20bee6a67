"""Linear layers that do not keep their weights ready to use, for networks that are too large for that."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from latentloom.diffusion import strassen
from latentloom.diffusion.stored import Stored

ROWS_THAT_FIT_A_CACHE = 256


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
        result = _product(x, Stored(self.data, self.scale, self.coding), self.bias)
        if self.up is not None and self.down is not None:
            result += x @ self.down.T.to(x.dtype) @ self.up.T.to(x.dtype)
        return result


def _product(x: Tensor, weight: Stored, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    if not x.is_cpu:
        return functional.linear(x, weight.expanded(x.dtype), bias)
    if strassen.pays(x, len(weight.data)):
        result = strassen.linear(x, weight)
    else:  # piece by piece, so that the expanded weights never leave the processor's cache
        pieces = weight.pieces(max(ROWS_THAT_FIT_A_CACHE, x.shape[:-1].numel()))
        result = torch.cat([functional.linear(x, piece.expanded(x.dtype)) for piece in pieces], -1)
    return result if bias is None else result.add_(bias)


class StreamedLinear(nn.Module):
    """Its weights are on the device only during a call. `bring` gives the layer in the host's memory."""

    def __init__(self, bring: Callable[[], CompactLinear]) -> None:
        super().__init__()
        self.bring = bring

    def forward(self, x: Tensor) -> Tensor:
        layer = self.bring()
        copies = {name: tensor.to(x.device, non_blocking=x.is_cuda) for name, tensor in layer.named_buffers()}
        return functional_call(layer, copies, x)
