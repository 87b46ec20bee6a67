"""3×3 convolution in float32 with up to a quarter of the multiplications (Lavin and Gray, 2015).

Each m×m tile of the output is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A. Summed over channels, the middle product is one batched matrix
product. Transformed filters are four times the size of plain ones, so they are made afresh, a slice at a time.
"""

from collections.abc import Iterable
from functools import cache
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentloom.diffusion.cpu.copies import Copying

# Where the polynomials are evaluated, for each tile size. These keep float32's error near 1e-6.
POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 2 / 3, -2 / 3, 1.5, -1.5)}
FEWEST_CHANNELS = 64
WEIGHTS_PER_SLICE = 128 * 1024  # for each of the nine taps
VALUES_PER_BAND = 24 * 1024  # for each point of a tile
FEWEST_TILES_PER_BAND = 128
# Transforming the filters costs as much as this many more tiles.
FILTER_COST_IN_TILES = 24
MOST_ROWS_FOR_A_COPY = 128  # beyond which saving multiplications gains more


class Transforms(NamedTuple):
    """Each acts on a flattened square."""

    input: Tensor
    filter: Tensor
    output: Tensor


@cache
def transforms(tile: int) -> Transforms:
    points = torch.tensor(POINTS[tile], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
        return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])

    matrices = evaluation(tile + 2).inverse().T, evaluation(3), evaluation(tile).T
    return Transforms(*(torch.kron(matrix.contiguous(), matrix.contiguous()).float() for matrix in matrices))


def _each(transform: Tensor, squares: Tensor) -> Tensor:
    """Many small products, which stay in the cache as one wide product does not."""
    return torch.bmm(transform.expand(len(squares), -1, -1), squares)


class WinogradConv(Copying):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(9 * layer.in_channels, layer.out_channels, MOST_ROWS_FOR_A_COPY)
        self.width = max(32, WEIGHTS_PER_SLICE // layer.in_channels // 32 * 32)
        slices = (part.flatten(2).permute(1, 2, 0).contiguous() for part in layer.weight.split(self.width))
        self.slices = nn.ParameterList(nn.Parameter(part, requires_grad=False) for part in slices)
        self.bias = nn.Buffer(torch.zeros(layer.out_channels) if layer.bias is None else layer.bias.float())

    def matrix(self) -> Tensor:
        return torch.cat([part.flatten(0, 1).T for part in self.slices]).float()

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape

        def cost(tile: int) -> int:
            tiles = batch * ceil(height / tile) * ceil(width / tile)
            return (tile + 2) ** 2 * (tiles + FILTER_COST_IN_TILES * (tile > 1))

        pixels = x.permute(0, 2, 3, 1)
        tile = 1 if self.uses_copy(pixels) else min(1, *POINTS, key=cost)
        return (self._direct(pixels) if tile == 1 else self._tiled(pixels, tile)).permute(0, 3, 1, 2)

    def _direct(self, x: Tensor) -> Tensor:
        patches = functional.pad(x, (0, 0, 1, 1, 1, 1)).unfold(1, 3, 1).unfold(2, 3, 1)
        rows = patches.flatten(3)
        if self.uses_copy(rows):
            return self.by_copy(rows, self.bias)
        return torch.cat([rows @ part.float().flatten(0, 1) for part in self.slices], -1).add_(self.bias)

    def _tiled(self, x: Tensor, tile: int) -> Tensor:
        batch, height, width, channels = x.shape
        rows, columns, side, to = ceil(height / tile), ceil(width / tile), tile + 2, transforms(tile)
        result = x.new_empty(batch, rows, tile, columns, tile, len(self.bias))
        band = max(1, max(VALUES_PER_BAND // channels, FEWEST_TILES_PER_BAND) // (batch * columns))
        filters: Iterable[Tensor] = (_each(to.filter, part.float()).transpose(0, 1) for part in self.slices)
        if band < rows:
            filters = list(filters)
        for first in range(0, rows, band):
            out = result[:, first : first + band].transpose(2, 3)
            top, bottom = first * tile - 1, min(first + band, rows) * tile + 1
            margins = (0, 0, 1, columns * tile + 1 - width, max(0, -top), max(0, bottom - height))
            padded = functional.pad(x[:, max(0, top) : bottom], margins)
            tiles = padded.unfold(1, side, tile).unfold(2, side, tile).permute(0, 1, 2, 4, 5, 3)
            spectra = _each(to.input, tiles.reshape(-1, side**2, channels)).transpose(0, 1)
            for weights, bias, part in zip(
                filters, self.bias.split(self.width), out.split(self.width, -1), strict=True
            ):
                products = torch.bmm(spectra, weights).transpose(0, 1)
                torch.add(_each(to.output, products).view(part.shape), bias, out=part)
        return result.view(batch, rows * tile, columns * tile, -1)[:, :height, :width].contiguous()


def suits(layer: nn.Conv2d) -> bool:
    is_wide = min(layer.in_channels, layer.out_channels) >= FEWEST_CHANNELS
    is_plain = layer.stride == layer.padding == layer.dilation == (1, 1) and layer.padding_mode == "zeros"
    return is_wide and is_plain and layer.kernel_size == (3, 3) and layer.groups == 1


def swap(layer: nn.Module) -> nn.Module | None:
    return WinogradConv(layer) if isinstance(layer, nn.Conv2d) and suits(layer) else None
