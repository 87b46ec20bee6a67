"""Kernels that do several things to each row of channels, with one trip to memory."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

VALUES = tl.constexpr(2048)  # for each program


@triton.jit
def _places():
    return tl.program_id(0).to(tl.int64) * VALUES + tl.arange(0, VALUES)


@triton.jit
def _add(x, bias, residual, count, width):
    places = _places()
    total = tl.load(x + places, places < count).to(tl.float32) + tl.load(bias + places % width)
    if residual is not None:
        total += tl.load(residual + places, places < count)
    tl.store(x + places, total, places < count)


@triton.jit
def _gate(x, out, count, width):
    places = _places()
    values = x + places + places // width * width
    gate = tl.load(values + width, places < count).to(tl.float32)
    gelu = gate * (0.5 + 0.5 * tl.erf(gate * 0.7071067811865476))
    tl.store(out + places, tl.load(values, places < count) * gelu, places < count)


@triton.jit(do_not_specialize=["rows"])
def _add_and_norm(x, change, gain, level, out, rows, width, eps, tile_rows: tl.constexpr, tile_width: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows), tl.arange(0, tile_width)
    places, inside = row[:, None] * width + column[None, :], (row < rows)[:, None] & (column < width)[None, :]
    total = tl.load(x + places, inside, 0)
    if change is not None:
        total += tl.load(change + places, inside, 0)
        tl.store(change + places, total, inside)
    wide = total.to(tl.float32)
    centred = tl.where(inside, wide - tl.sum(wide, 1)[:, None] / width, 0)
    normed = centred * tl.rsqrt(tl.sum(centred * centred, 1) / width + eps)[:, None]
    gains, levels = tl.load(gain + column, column < width), tl.load(level + column, column < width)
    tl.store(out + places, normed * gains[None, :] + levels[None, :], inside)


def _grid(x: Tensor) -> tuple[int]:
    return (-(-x.numel() // VALUES.value),)


def add_(x: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
    x = x.contiguous()
    _add[_grid(x)](x, bias, None if residual is None else residual.contiguous(), x.numel(), len(bias))
    return x


def gate(x: Tensor) -> Tensor:
    """The first half of each row, times the GELU of its second half."""
    out = x.new_empty(*x.shape[:-1], x.shape[-1] // 2)
    _gate[_grid(out)](x.contiguous(), out, out.numel(), out.shape[-1])
    return out


def add_and_norm(x: Tensor, change: Tensor | None, norm: nn.LayerNorm) -> tuple[Tensor, Tensor]:
    x, change = x.contiguous(), None if change is None else change.contiguous()
    out, width = torch.empty_like(x), x.shape[-1]
    rows, tile_width = x.numel() // width, 1 << (width - 1).bit_length()
    tile_rows = max(1, VALUES.value // tile_width)
    grid = (-(-rows // tile_rows),)
    _add_and_norm[grid](x, change, norm.weight, norm.bias, out, rows, width, norm.eps, tile_rows, tile_width)
    return x if change is None else change, out
