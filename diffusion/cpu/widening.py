"""Float32 arithmetic on weights that stay in their file's half precision: the same numbers in half the memory."""

from torch import Tensor, nn

from latentloom.diffusion.compact import CompactLinear
from latentloom.diffusion.stored import Stored


class PointwiseConv(CompactLinear):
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
        return _compact(CompactLinear, layer)
    if isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride == (1, 1) and layer.padding == (0, 0):
        return _compact(PointwiseConv, layer)
    return WideningEmbedding(layer) if isinstance(layer, nn.Embedding) else None


def _compact(kind: type[CompactLinear], layer: nn.Linear | nn.Conv2d) -> CompactLinear:
    return kind(Stored(layer.weight.data.flatten(1)), None if layer.bias is None else layer.bias.data.float())
