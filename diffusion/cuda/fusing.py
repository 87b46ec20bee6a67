"""The steps that Triton fuses, for half precision."""

from torch import Tensor
from torch.nn import functional

from latentloom.diffusion.cuda import rows
from latentloom.diffusion.cuda.group_norm import group_norm, groups_per_tile
from latentloom.diffusion.cuda.kernels import CudaKernels
from latentloom.diffusion.fused.kernels import Layer


class TritonKernels(CudaKernels):
    def convolved(self, layer: Layer, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if layer.kernel_size == (1, 1):
            return super().convolved(layer, x, residual)
        return rows.add_(_without_bias(layer, x), layer.bias, residual)

    def group_normed(self, norm: Layer, x: Tensor, activates: bool = True) -> Tensor:
        if not groups_per_tile(norm):
            return super().group_normed(norm, x, activates)
        return group_norm(norm, x, None, None, activates)

    def convolved_and_normed(self, layer: Layer, x: Tensor, shift: Tensor | None, norm: Layer) -> Tensor:
        if not groups_per_tile(norm):
            return self.group_normed(norm, self.convolved(layer, x) + (0 if shift is None else shift[:, None, None]))
        return group_norm(norm, _without_bias(layer, x), layer.bias, shift, activates=True)

    def added_and_normed(self, x: Tensor, change: Tensor | None, norm: Layer) -> tuple[Tensor, Tensor]:
        return rows.add_and_norm(x, change, norm)

    def gated(self, layer: Layer, x: Tensor) -> Tensor:
        return rows.gate(layer(x))


def _without_bias(layer: Layer, x: Tensor) -> Tensor:
    """torch would add it in a slow pass of its own."""
    return functional.conv2d(x.permute(0, 3, 1, 2), layer.weight, None, layer.stride, layer.padding).permute(0, 2, 3, 1)
