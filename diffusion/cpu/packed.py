"""Layers whose weights are put in oneDNN's blocked layout once, not on every call, as torch.compile does."""

import torch
from torch import Tensor, nn

onednn = torch.ops.mkldnn
NO_ACTIVATION = ("none", [], "")  # type: ignore[var-annotated]
# oneDNN chooses a layout for one size of input. Other sizes stay correct.
TYPICAL_BATCH, TYPICAL_SIDE = 2, 32


def matrix(weight: Tensor, typical_rows: int) -> Tensor:
    return onednn._reorder_linear_weight(weight, typical_rows)


def product(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return onednn._linear_pointwise(x, packed, bias, *NO_ACTIVATION)


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = nn.Buffer(matrix(layer.weight.to(dtype), TYPICAL_BATCH * TYPICAL_SIDE**2))
        self.bias = None if layer.bias is None else nn.Buffer(layer.bias.to(dtype))

    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight, self.bias)


class PackedConv(nn.Module):
    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        size = (TYPICAL_BATCH, layer.in_channels, TYPICAL_SIDE, TYPICAL_SIDE)
        self.weight = nn.Buffer(onednn._reorder_convolution_weight(layer.weight.to(dtype), *self.geometry, size))
        self.bias = None if layer.bias is None else nn.Buffer(layer.bias.to(dtype))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        return onednn._convolution_pointwise(x, self.weight, self.bias, *self.geometry, *NO_ACTIVATION)


def swap(layer: nn.Module, dtype: torch.dtype) -> nn.Module | None:
    if isinstance(layer, nn.Linear):
        return PackedLinear(layer, dtype)
    return PackedConv(layer, dtype) if isinstance(layer, nn.Conv2d) and layer.padding_mode == "zeros" else None
