"""Float32 arithmetic on weights that stay in their file's half precision: the same numbers in half the memory."""

from torch import Tensor, nn
from torch.nn import functional


class WideningLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = None if layer.bias is None else nn.Buffer(layer.bias.float())

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.float(), self.bias)


class WideningEmbedding(nn.Module):
    def __init__(self, layer: nn.Embedding) -> None:
        super().__init__()
        self.weight = layer.weight

    def forward(self, indices: Tensor) -> Tensor:
        return self.weight[indices].float()


def swap(layer: nn.Module) -> nn.Module | None:
    if isinstance(layer, nn.Linear):
        return WideningLinear(layer)
    return WideningEmbedding(layer) if isinstance(layer, nn.Embedding) else None
