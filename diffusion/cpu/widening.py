"""Float32 arithmetic on weights that stay in their file's half precision: the same numbers in half the memory."""

from torch import Tensor, nn

from latentloom.diffusion import compact
from latentloom.diffusion.cpu.copies import Copying
from latentloom.diffusion.stored import Stored


class WideningLinear(Copying):
    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        outputs, inputs = layer.weight.shape[:2]
        super().__init__(inputs, outputs)
        self.data = nn.Buffer(layer.weight.data.flatten(1))
        self.bias = None if layer.bias is None else nn.Buffer(layer.bias.data.float())

    def matrix(self) -> Tensor:
        return self.data.float()

    def forward(self, x: Tensor) -> Tensor:
        return self.by_copy(x, self.bias) if self.uses_copy(x) else compact.product(x, Stored(self.data), self.bias)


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
