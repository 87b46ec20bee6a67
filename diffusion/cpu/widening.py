"""Float32 arithmetic on weights that stay in their file's half precision: the same numbers in half the memory."""

import torch
from torch import Tensor, nn

from latentloom.diffusion.compact import CompactLinear
from latentloom.diffusion.cpu.copies import Copying
from latentloom.diffusion.stored import Factors, Stored

MOST_ROWS_FOR_A_COPY = 512
ROWS_PER_RANK = 32  # with fewer, adding a LoRA to the weight for each call takes over 3% of the time


class WideningLinear(Copying):
    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        outputs, inputs = layer.weight.shape[:2]
        super().__init__(inputs, outputs, MOST_ROWS_FOR_A_COPY)
        bias = None if layer.bias is None else layer.bias.data.float()
        self.narrow = CompactLinear(Stored(layer.weight.data.flatten(1)), bias)

    def patch(self, factors: Factors | None) -> None:
        """Change its LoRAs. The weight stays the file's, so it need not be read again."""
        self.narrow, self.copy = CompactLinear(Stored(self.narrow.data), self.narrow.bias, factors), None
        self.most_rows = max(MOST_ROWS_FOR_A_COPY, ROWS_PER_RANK * len(factors.down) if factors else 0)

    def matrix(self) -> Tensor:
        return self.narrow.stored.expanded(torch.float32)

    def forward(self, x: Tensor) -> Tensor:
        return self.by_copy(x, self.narrow.bias) if self.uses_copy(x) else self.narrow(x)


class PointwiseConv(WideningLinear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class WideningEmbedding(nn.Module):
    def __init__(self, layer: nn.Embedding) -> None:
        super().__init__()
        self.weight = layer.weight

    def forward(self, indices: Tensor) -> Tensor:
        return self.weight[indices].float()


def swap(layer: nn.Module) -> nn.Module | None:
    if isinstance(layer, nn.Linear):
        return WideningLinear(layer)
    if isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride == (1, 1) and layer.padding == (0, 0):
        return PointwiseConv(layer)
    return WideningEmbedding(layer) if isinstance(layer, nn.Embedding) else None
