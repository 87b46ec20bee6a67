"""Group normalisation with what comes before and after it, in two passes over a map whose channels are last.

A program takes some whole groups of channels and a band of pixels. The first pass leaves each band's sums, and the
second adds those up in a fixed order, so that results repeat.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

CHANNELS, GROUPS, PIXELS = tl.constexpr(128), tl.constexpr(32), tl.constexpr(32)  # in a tile
PROGRAMS_PER_PICTURE = 512
# Triton would compile anew for each of these that is 1 or a multiple of 16.
SIZES = ("pixels", "band", "bands", "group_width", "octets", "groups")


@triton.jit
def _columns(octets):
    """Counting in eights tells the compiler that it may load 16 bytes at once."""
    column = tl.arange(0, CHANNELS)
    return column, tl.program_id(0) * (octets * 8) + column, column < octets * 8


@triton.jit
def _shift(bias, shift, shift_stride, channel, is_channel):
    total = tl.zeros([CHANNELS], tl.float32)
    if bias is not None:
        total += tl.load(bias + channel, is_channel, 0)
    if shift is not None:
        total += tl.load(shift + tl.program_id(2) * shift_stride + channel, is_channel, 0)
    return total


@triton.jit
def _tile(start, pixels, channels, channel, is_channel):
    pixel = start + tl.arange(0, PIXELS)
    rows = (tl.program_id(2).to(tl.int64) * pixels + pixel) * channels
    return rows[:, None] + channel[None, :], (pixel < pixels)[:, None] & is_channel[None, :]


@triton.jit(do_not_specialize=SIZES)
def _sum(x, bias, shift, sums, shift_stride, pixels, band, bands, channels, group_width, octets, groups):
    column, channel, is_channel = _columns(octets)
    offset = _shift(bias, shift, shift_stride, channel, is_channel)
    first, second = tl.zeros([PIXELS, CHANNELS], tl.float32), tl.zeros([PIXELS, CHANNELS], tl.float32)
    for start in range(tl.program_id(1) * band, (tl.program_id(1) + 1) * band, PIXELS):
        places, inside = _tile(start, pixels, channels, channel, is_channel)
        values = tl.where(inside, tl.load(x + places, inside).to(tl.float32) + offset[None, :], 0)
        first += values
        second += values * values
    group = tl.arange(0, GROUPS)
    belongs = group[:, None] == (column // group_width)[None, :]
    own = sums + ((tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * bands + tl.program_id(1)) * 2 * groups
    tl.store(own + group, tl.sum(tl.where(belongs, tl.sum(first, 0)[None, :], 0), 1), group < groups)
    tl.store(own + groups + group, tl.sum(tl.where(belongs, tl.sum(second, 0)[None, :], 0), 1), group < groups)


@triton.jit(do_not_specialize=SIZES)
def _normalise(
    x, bias, shift, sums, shift_stride, pixels, band, bands, channels, group_width, octets, groups,
    gain, level, eps, out, activates: tl.constexpr,
):  # fmt: skip
    column, channel, is_channel = _columns(octets)
    group, own = (
        tl.arange(0, GROUPS),
        sums + (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * bands * 2 * groups,
    )
    first, second = tl.zeros([64, GROUPS], tl.float32), tl.zeros([64, GROUPS], tl.float32)
    for start in range(0, bands, 64):
        row = start + tl.arange(0, 64)
        entries, is_entry = (
            own + row[:, None] * 2 * groups + group[None, :],
            (row < bands)[:, None] & (group < groups)[None, :],
        )
        first += tl.load(entries, is_entry, 0)
        second += tl.load(entries + groups, is_entry, 0)
    count = pixels.to(tl.float32) * group_width
    mean = tl.sum(first, 0) / count
    inverse = tl.rsqrt(tl.maximum(tl.sum(second, 0) / count - mean * mean, 0) + eps)
    own_group = tl.minimum(column // group_width, GROUPS - 1)
    scale = tl.gather(inverse, own_group, 0) * tl.load(gain + channel, is_channel)
    offset = _shift(bias, shift, shift_stride, channel, is_channel) - tl.gather(mean, own_group, 0)
    offset = offset * scale + tl.load(level + channel, is_channel)
    for start in range(tl.program_id(1) * band, (tl.program_id(1) + 1) * band, PIXELS):
        places, inside = _tile(start, pixels, channels, channel, is_channel)
        values = tl.load(x + places, inside).to(tl.float32) * scale[None, :] + offset[None, :]
        if activates:
            values = values * tl.sigmoid(values)
        tl.store(out + places, values, inside)


def groups_per_tile(norm: nn.GroupNorm) -> int:
    """Zero for a layer whose groups fit no tile."""
    width = norm.num_channels // norm.num_groups
    fitting = (count for count in (32, 16, 8, 4, 2, 1) if count * width <= CHANNELS.value)
    return next((count for count in fitting if not norm.num_groups % count and not count * width % 8), 0)


def group_norm(norm: nn.GroupNorm, x: Tensor, bias: Tensor | None, shift: Tensor | None, activates: bool) -> Tensor:
    """Of x + bias + shift, where the last has a row for each picture or one for all. `activates` adds a SiLU."""
    x, groups, width = x.contiguous(), groups_per_tile(norm), norm.num_channels // norm.num_groups
    pixels, spans = x.shape[1] * x.shape[2], norm.num_groups // groups
    band = -(-pixels * spans // (PROGRAMS_PER_PICTURE * PIXELS.value)) * PIXELS.value
    grid = (spans, bands := -(-pixels // band), len(x))
    sums, out = x.new_empty(len(x), spans, bands, 2, groups, dtype=torch.float32), torch.empty_like(x)
    shift_stride = 0 if shift is None or len(shift) == 1 else shift.stride(0)
    shared = (x, bias, shift, sums, shift_stride, pixels, band, bands, x.shape[3], width, groups * width // 8, groups)
    _sum[grid](*shared)
    _normalise[grid](*shared, norm.weight, norm.bias, norm.eps, out, activates)
    return out
