"""Linear layers that do not keep their weights ready to use, but expand them for each call."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from latentloom.diffusion import strassen
from latentloom.diffusion.stored import Factors, Stored

WEIGHTS_THAT_FIT_A_CACHE = 2**20


class CompactLinear(nn.Module):
    """Its weight stays as the file holds it. For each call it is expanded, and its LoRAs are added."""

    def __init__(self, weight: Stored, bias: Tensor | None, factors: Factors | None = None) -> None:
        super().__init__()
        self.data, self.coding = nn.Buffer(weight.data), weight.coding
        self.scale = None if weight.scale is None else nn.Buffer(weight.scale)
        self.bias = None if bias is None else nn.Buffer(bias)
        self.up = nn.Buffer(factors.up) if factors else None
        self.down = nn.Buffer(factors.down) if factors else None

    @property
    def stored(self) -> Stored:
        factors = None if self.up is None or self.down is None else Factors(self.up, self.down)
        return Stored(self.data, self.scale, self.coding, factors)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.stored
        if weight.factors is None or _merging_pays(x, len(weight.data)):
            return product(x, weight, self.bias)
        up, down = weight.factors.to(x.dtype)
        return product(x, replace(weight, factors=None), self.bias).add_(x @ down.T @ up.T)


def _merging_pays(x: Tensor, outputs: int) -> bool:
    """Against computing a LoRA beside the weight. In half precision, the sum would round much of the change away."""
    rows, inputs = x.shape[:-1].numel(), x.shape[-1]
    return x.dtype == torch.float32 and rows * (inputs + outputs) > inputs * outputs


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
