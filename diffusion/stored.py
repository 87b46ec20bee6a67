"""A weight as its file holds it: plain, in fp8 with or without a scale, or in GGUF's blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from latentloom.diffusion.key_names import Rows


class Factors(NamedTuple):
    """Two narrow matrices, whose product is what LoRAs add to a weight."""

    up: Tensor
    down: Tensor

    def to(self, dtype: torch.dtype) -> "Factors":
        return Factors(self.up.to(dtype), self.down.to(dtype))


@dataclass(frozen=True)
class Stored:
    data: Tensor
    scale: Tensor | None = None  # one for each row
    # A type of fp8, or GGUF's number for a type of blocks. Then `data` is the bytes of each row.
    coding: torch.dtype | int | None = None
    factors: Factors | None = None  # which only a layer adds, once the weight is cut and on its device

    @classmethod
    def of(cls, data: Tensor, scale: Tensor | None = None) -> Self:
        """In types that every device can hold: Apple's GPUs have neither fp8 nor float64."""
        scale = None if scale is None else scale.float()
        if data.is_floating_point() and data.itemsize == 1:
            return cls(data.view(torch.uint8), scale, data.dtype)
        return cls(data.float() if data.dtype == torch.float64 else data, scale)

    @property
    def is_quantised(self) -> bool:
        return self.coding is not None

    def part(self, rows: Rows) -> Self:
        return replace(self, data=taken(self.data, rows), scale=None if self.scale is None else taken(self.scale, rows))

    def pieces(self, rows: int) -> Iterator[Self]:
        """Views of so many rows at a time."""
        for part in (slice(start, start + rows) for start in range(0, len(self.data), rows)):
            scale = None if self.scale is None else self.scale[part]
            factors = self.factors and Factors(self.factors.up[part], self.factors.down)
            yield replace(self, data=self.data[part], scale=scale, factors=factors)

    def to(self, device: torch.device | str) -> Self:
        return replace(self, data=self.data.to(device), scale=None if self.scale is None else self.scale.to(device))

    def value(self) -> Tensor:
        """In its own type, or in float32 if nothing computes in that."""
        return (
            self.expanded(torch.float32) if self.is_quantised or self.scale is not None or self.factors else self.data
        )

    def expanded(self, dtype: torch.dtype) -> Tensor:
        if self.factors:
            values = replace(self, factors=None).expanded(dtype)
            return (values.clone() if values is self.data else values).addmm_(*self.factors.to(dtype))
        if isinstance(self.coding, int):
            return _from_blocks(self.data, self.coding).to(dtype)
        values = self.data.to(dtype) if self.coding is None else _from_fp8(self.data, self.coding, dtype)
        return values if self.scale is None else values * self.scale.to(dtype).view(-1, *[1] * (values.ndim - 1))


def taken(tensor: Tensor, rows: Rows) -> Tensor:
    """A copy of those rows; or with none given, the tensor itself."""
    return torch.cat([tensor[start:stop] for start, stop in rows]) if rows else tensor


def _from_fp8(data: Tensor, fp8: torch.dtype, dtype: torch.dtype) -> Tensor:
    if data.is_cuda:
        return data.view(fp8).to(dtype)
    # A CPU converts fp8 one number at a time. Looking them up takes a third as long.
    return _fp8_values(fp8, dtype, data.device).index_select(0, data.flatten().int()).view(data.shape)


@cache
def _fp8_values(fp8: torch.dtype, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.arange(256, dtype=torch.uint8).view(fp8).to(dtype).to(device)


def _from_blocks(data: Tensor, blocks: int) -> Tensor:
    import gguf
    from diffusers.quantizers.gguf.utils import dequantize_functions

    kind = gguf.GGMLQuantizationType(blocks)
    if kind not in dequantize_functions:  # the gguf library knows more types, but only on a CPU
        return torch.from_numpy(gguf.dequantize(data.cpu().numpy(), kind)).to(data.device)
    numbers, size = gguf.GGML_QUANT_SIZES[kind]
    return dequantize_functions[kind](data.view(-1, size), numbers, size, torch.float32).view(*data.shape[:-1], -1)
