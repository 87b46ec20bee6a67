"""The steps that the networks are made of, in plain torch. A device overrides those that it can do better.

Feature maps are batch × height × width × channels, so that a map and a sequence of tokens are the same memory.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from torch import Tensor
from torch.nn import functional

T = TypeVar("T")
Layer = Any  # torch's own, or the tuned one in its place
Projections = Callable[[Tensor], Sequence[Tensor]]


class Kernels:
    reads_weights = False  # itself, so that the layers must be torch's own, and their weights stay where they are

    def running(self) -> AbstractContextManager[object]:
        return nullcontext()

    def repeated(self, function: Callable[..., T], x: Tensor, *arguments: object) -> T:
        """Call a function that is called again and again with the same shapes."""
        return function(x, *arguments)

    def joined(self, layers: Sequence[Layer]) -> Projections:
        """Linear layers that always read the same input."""
        return lambda x: [layer(x) for layer in layers]

    def convolved(self, layer: Layer, x: Tensor, residual: Tensor | None = None) -> Tensor:
        result = layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return result if residual is None else result.add_(residual)

    def enlarged(self, layer: Layer, x: Tensor, size: Sequence[int]) -> Tensor:
        """Each pixel made four, cut to a size that may be odd, and convolved."""
        doubled = x[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1).flatten(3, 4).flatten(1, 2)
        return self.convolved(layer, doubled[:, : size[0], : size[1]])

    def group_normed(self, norm: Layer, x: Tensor, activates: bool = True) -> Tensor:
        result = norm(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return functional.silu(result, inplace=True) if activates else result

    def convolved_and_normed(self, layer: Layer, x: Tensor, shift: Tensor | None, norm: Layer) -> Tensor:
        """`shift` is added between the two, to each channel of each picture."""
        return self.group_normed(norm, self.convolved(layer, x, None if shift is None else shift[:, None, None]))

    def added_and_normed(self, x: Tensor, change: Tensor | None, norm: Layer) -> tuple[Tensor, Tensor]:
        """The sum, and the same after a layer norm. It may take the place of `change`."""
        total = x if change is None else change.add_(x)
        return total, norm(total)

    def gated(self, layer: Layer, x: Tensor) -> Tensor:
        """GEGLU (Shazeer 2020)."""
        value, gate = layer(x).chunk(2, -1)
        return functional.gelu(gate).mul_(value)

    def attended(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Each is batch × heads × tokens × width."""
        return functional.scaled_dot_product_attention(query, key, value)
