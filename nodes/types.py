"""The parameter types that several nodes share."""

from collections.abc import Mapping
from typing import Annotated, Any

from latentloom.diffusion.values import Array
from latentloom.engine import limits
from latentloom.engine.inputs import Float, Int, Socket
from latentloom.engine.outputs import Prefix

LONGEST_SIDE = 16384

Image = Annotated[Array, Socket("IMAGE")]  # batch × height × width × channels, float32 in 0..1
Mask = Annotated[Array, Socket("MASK")]  # batch × height × width, float32 in 0..1

Offset = Annotated[int, Int(0, LONGEST_SIDE)]
LatentOffset = Annotated[int, Int(0, LONGEST_SIDE, step=8)]
Fraction = Annotated[float, Float(0, 1, step=0.01)]
Strength = Annotated[float, Float(0, 10, step=0.01)]
Step = Annotated[int, Int(0, 10000)]
Steps = Annotated[int, Int(1, 10000)]
Cfg = Annotated[float, Float(0, 100, step=0.1)]
Side = Annotated[int, Int(1, LONGEST_SIDE)]
Megapixels = Annotated[float, Float(0.01, 16, step=0.01)]  # of 1024 × 1024
Color = Annotated[int, Int(0, 0xFFFFFF)]
BatchSize = Annotated[int, Int(1, 4096)]
BatchIndex = Annotated[int, Int(0, 4095)]
BatchStart = Annotated[int, Int(-16384, 16384)]
Seed = Annotated[int, Int(0, 2**64 - 1, is_seed=True)]
FilePrefix = Annotated[str, Prefix()]


def check_pixels(values: Mapping[str, Any]) -> None:
    check_size(*(values.get(name, 1) for name in ("width", "height", "batch_size")))


def check_size(width: int, height: int, count: int) -> None:
    if width * height * count > limits.PIXELS:
        raise ValueError(
            f"{count} pictures of {width}×{height} exceed the limit of {limits.PIXELS:,} pixels in a batch"
        )
