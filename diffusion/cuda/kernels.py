"""What torch alone can do better on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from latentloom.diffusion.cuda.graphs import Graphs
from latentloom.diffusion.fused.kernels import Kernels, Layer, Projections

T = TypeVar("T")
# In a larger pass the kernels take longer than launching them does, and a graph would only hold memory.
MOST_PIXELS_IN_A_GRAPH = 8 * 64 * 64
FASTEST_ATTENTION_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class CudaKernels(Kernels):
    reads_weights = True

    def __init__(self, target: torch.device) -> None:
        self._target, self._graphs = target, Graphs()

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.cuda.device(self._target), sdpa_kernel(FASTEST_ATTENTION_FIRST, set_priority=True):
            yield

    def repeated(self, function: Callable[..., T], x: Tensor, *arguments: object) -> T:
        if x.shape[:-1].numel() > MOST_PIXELS_IN_A_GRAPH:
            return function(x, *arguments)
        return self._graphs.call(function, x, *arguments)

    def joined(self, layers: Sequence[Layer]) -> Projections:
        """One product for all. The layers' weights become views of its, so that it follows every change to them."""
        widths = [len(layer.weight) for layer in layers]

        def pooled(name: str) -> Tensor:
            whole = torch.cat([getattr(layer, name) for layer in layers])
            for layer, part in zip(layers, whole.split(widths), strict=True):
                getattr(layer, name).data = part
            return whole

        weight, bias = pooled("weight"), None if layers[0].bias is None else pooled("bias")
        return lambda x: functional.linear(x, weight, bias).split(widths, -1)

    def convolved(self, layer: Layer, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if layer.kernel_size == (1, 1) and residual is None:  # a matrix product adds its bias at no cost
            return functional.linear(x, layer.weight.flatten(1), layer.bias)
        return super().convolved(layer, x, residual)
