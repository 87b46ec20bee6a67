"""The list of tensors in a GGUF file, under the names and in the shapes that they have in other files."""

import math
import struct
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from latentloom.diffusion.header import LARGEST_HEADER, check_count
from latentloom.diffusion.key_names import Rules, renamed
from latentloom.diffusion.values import ModelError, WeightsFile

# Text encoders come from llama.cpp, which renames their weights. Denoisers keep their names.
T5: Rules = {
    r"^token_embd": "shared",
    r"^enc\.output_norm": "encoder.final_layer_norm",
    r"^enc\.blk": "encoder.block",
    r"attn_norm": "layer.0.layer_norm",
    r"attn_rel_b": "layer.0.SelfAttention.relative_attention_bias",
    r"attn_([qkvo])\b": r"layer.0.SelfAttention.\1",
    r"ffn_norm": "layer.1.layer_norm",
    r"ffn_gate": "layer.1.DenseReluDense.wi_0",
    r"ffn_up": "layer.1.DenseReluDense.wi_1",
    r"ffn_down": "layer.1.DenseReluDense.wo",
}
QWEN: Rules = {
    r"^token_embd": "model.embed_tokens",
    r"^output_norm": "model.norm",
    r"^blk": "model.layers",
    r"attn_norm": "input_layernorm",
    r"attn_([qk])_norm": r"self_attn.\1_norm",
    r"attn_([qkv]|o)(?:utput)?\b": r"self_attn.\1_proj",
    r"ffn_norm": "post_attention_layernorm",
    r"ffn_(gate|up|down)": r"mlp.\1_proj",
}
RULES = {"t5": T5, "t5encoder": T5, "qwen3": QWEN}
VERSIONS = (2, 3)
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}  # struct's codes
MOST_SIDES = 8


class Listed(NamedTuple):
    shape: tuple[int, ...]
    type: GGMLQuantizationType
    offset: int
    size: int  # in bytes


@lru_cache(maxsize=16)
def listing(file: WeightsFile) -> dict[str, Listed]:
    try:
        with file.path.open("rb") as stream:
            return _listing(_Header(stream), file)
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise ModelError(f"{file.path.name} is truncated or damaged ({error}); download it again") from None


def _listing(header: "_Header", file: WeightsFile) -> dict[str, Listed]:
    _, version, tensor_count, field_count = header.numbers("IIQQ")
    if version not in VERSIONS:
        raise ModelError(f"{file.path.name} is of GGUF version {version}; only 2 and 3, little-endian, can be read")
    check_count(max(tensor_count, field_count), file.path)
    fields = {header.text().decode(): header.value(*header.numbers("I")) for _ in range(field_count)}
    tensors = [(header.text().decode(), header.sides(), header.numbers("IQ")) for _ in range(tensor_count)]
    start = header.place + -header.place % fields.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    rules, length = RULES.get(fields.get("general.architecture", b"").decode(), {}), file.path.stat().st_size
    listed = {}
    for name, sides, (code, offset) in tensors:
        # GGUF gives the innermost side first. ComfyUI-GGUF reshapes some tensors to fill whole blocks.
        shape = tuple(map(int, fields.get(f"comfy.gguf.orig_shape.{name}", sides[::-1])))
        per_block, block_size = GGML_QUANT_SIZES[kind := GGMLQuantizationType(code)]
        blocks, spare = divmod(count := math.prod(sides), per_block)
        if spare or count != math.prod(shape) or min(shape, default=1) < 1:
            raise ValueError(f"{name} has an impossible shape")
        if start + offset + blocks * block_size > length:
            raise ValueError(f"it ends after {length:,} bytes, before the end of {name}")
        listed[renamed(name, rules)] = Listed(shape, kind, start + offset, blocks * block_size)
    if len(listed) < len(tensors):
        raise ValueError("two tensors have the same name")
    return listed


class _Header:
    """Not the gguf library's reader, which never returns from a damaged length and is slow over a vocabulary."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.place = stream, 0

    def take(self, size: int) -> bytes:
        self.place += size
        if self.place > LARGEST_HEADER or len(data := self.stream.read(size)) < size:
            raise ValueError("its header has no end")
        return data

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def text(self) -> bytes:
        return self.take(int.from_bytes(self.take(8), "little"))

    def sides(self) -> tuple[int, ...]:
        if (count := self.numbers("I")[0]) > MOST_SIDES:
            raise ValueError(f"a tensor has {count:,} sides")
        return self.numbers(f"{count}Q")

    def value(self, kind: int) -> Any:
        if kind == GGUFValueType.STRING:
            return self.text()
        if kind != GGUFValueType.ARRAY:
            return self.numbers(NUMBERS[kind])[0]
        kind, count = self.numbers("IQ")
        if kind in NUMBERS:
            return np.frombuffer(self.take(count * struct.calcsize(NUMBERS[kind])), f"<{NUMBERS[kind]}")
        return [self.value(kind) for _ in range(count)]
