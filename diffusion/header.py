"""The names and shapes in a weights file, read without its weights."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from safetensors import SafetensorError, safe_open

from latentloom.diffusion.values import SHARDS_INDEX, ModelError, WeightsFile

Shapes = Mapping[str, tuple[int, ...]]

# How the files that people get in place of a model begin.
IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"<!doctype": "a web page; download the file itself",
    b"<?xml": "XML text, perhaps an error from the site that it came from",
    b"<html": "a web page; download the file itself",
    b'{"': "JSON text, perhaps an error from the site that it came from",
    b"\x89png": "a picture",
    b"\xff\xd8\xff": "a picture",
}
# A part of a key that gives away what a file is, most telling first.
KINDS = {
    "a LoRA": ("lora_down", "lora_A", "lora.down", "hada_w1", "lokr_w1"),
    "a ControlNet": ("input_hint_block", "controlnet_cond_embedding", "controlnet_blocks."),
    "a textual-inversion embedding": ("emb_params", "string_to_param"),
    "a checkpoint": ("model.diffusion_model.",),
    "only the denoiser of a model, for UNETLoader": ("time_embed", "double_blocks.", "joint_blocks.", "noise_refiner."),
    "a VAE": ("decoder.conv_in",),
    "a text encoder": ("token_embedding", "DenseReluDense", "embed_tokens"),
}
LARGEST_HEADER = 100_000_000  # safetensors' own limit
MOST_TENSORS, MOST_BLOCKS = 100_000, 256
# What files in scaled fp8 hold beside the weights. Inputs need a scale only for arithmetic in fp8.
SCALES = (".scale_weight", ".weight_scale")
BOOKKEEPING = re.compile(r"(^|\.)(scaled_fp8|comfy_quant|scale_(weight|input)|(weight|input)_scale)$")


class Entry(NamedTuple):
    shape: tuple[int, ...]
    width: float  # bytes for each number
    path: Path
    scale: str | None = None  # the key of a factor for it


def format_of(path: Path) -> Literal["safetensors", "pickle", "gguf"]:
    """Go by content, because people rename .safetensors to .ckpt and back."""
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise ModelError(f"{path.name} is empty; download it again")
    if start.startswith(b"GGUF"):
        return "gguf"
    if path.name.endswith(SHARDS_INDEX) or (
        start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= LARGEST_HEADER
    ):
        return "safetensors"
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return "pickle"
    impostors = (what for magic, what in IMPOSTORS.items() if start.lstrip().lower().startswith(magic))
    raise ModelError(f"{path.name} is not a model: it is {next(impostors, 'neither safetensors nor a torch file')}")


def is_pickle(path: Path) -> bool:
    return format_of(path) == "pickle"


@lru_cache(maxsize=64)
def read_shapes(file: WeightsFile) -> Shapes:
    return {key: entry.shape for key, entry in read_entries(file).items()}


@lru_cache(maxsize=64)
def read_entries(file: WeightsFile) -> Mapping[str, Entry]:
    kind = format_of(path := file.path)
    if kind == "pickle":
        from latentloom.diffusion.pickles import load_tensors

        return {key: Entry(tuple(one.shape), one.itemsize, path) for key, one in load_tensors(path).items()}
    if kind == "gguf":
        from latentloom.diffusion.gguf_files import listing

        return {key: Entry(one.shape, one.size / math.prod(one.shape), path) for key, one in listing(file).items()}
    return {key: entry for shard in _shards(path) for key, entry in _safetensors_entries(shard).items()}


def _shards(path: Path) -> list[Path]:
    if not path.name.endswith(SHARDS_INDEX):
        return [path]
    try:
        shards = [path.with_name(name) for name in sorted(set(json.loads(path.read_bytes())["weight_map"].values()))]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError(f"{path.parent.name}/{path.name} is damaged; download it again") from None
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise ModelError(f"{path.parents[1].name} is incomplete: it lacks {path.parent.name}/{missing[0]}")
    if strangers := [shard.name for shard in shards if format_of(shard) != "safetensors"]:
        raise ModelError(f"{path.parent.name}/{strangers[0]} is not a safetensors file; download it again")
    return shards


def _safetensors_entries(path: Path) -> dict[str, Entry]:
    try:
        with safe_open(path, "numpy") as tensors:
            check_count(len(keys := tensors.keys()), path)
            slices = {key: tensors.get_slice(key) for key in keys}
            listed = {key: (tuple(one.get_shape()), one.get_dtype()) for key, one in slices.items()}
    except SafetensorError as error:
        raise ModelError(f"{path.name} is {_damage(path) or f'damaged ({error})'}; download it again") from None

    def entry(key: str, shape: tuple[int, ...], dtype: str) -> Entry:
        layer, bits = key.removesuffix(".weight"), re.search(r"\d+", dtype)
        scale = next((layer + suffix for suffix in SCALES if layer != key and layer + suffix in listed), None)
        is_whole_numbers = layer != key and dtype in ("I8", "U8")
        if is_whole_numbers or (scale and (not shape or math.prod(listed[scale][0]) not in (1, shape[0]))):
            raise ModelError(f"{path.name} is quantised in a way that cannot be read ({key}); use fp8 or GGUF")
        return Entry(shape, int(bits[0]) / 8 if bits else 1, path, scale)

    return {key: entry(key, *both) for key, both in listed.items() if not BOOKKEEPING.search(key)}


def check_count(tensors: int, path: Path) -> None:
    if tensors > MOST_TENSORS:
        raise ModelError(f"{path.name} lists more than the limit of {MOST_TENSORS:,} tensors")


def _damage(path: Path) -> str | None:
    size = path.stat().st_size
    with path.open("rb") as file:
        expected = 8 + int.from_bytes(file.read(8), "little")
        if expected > size:
            return f"truncated: it ends after {size:,} bytes, within its header"
        try:
            entries = json.loads(file.read(expected - 8))
            expected += max(entry["data_offsets"][1] for key, entry in entries.items() if key != "__metadata__")
        except (ValueError, LookupError, TypeError, RecursionError):
            return None
    return f"truncated: it has {size:,} of {expected:,} bytes" if size < expected else None


def under(shapes: Shapes, prefix: str) -> Shapes:
    return {key.removeprefix(prefix): shape for key, shape in shapes.items() if key.startswith(prefix)}


def count(shapes: Shapes, prefix: str) -> int:
    """How many numbered blocks follow a prefix."""
    if (blocks := len({key.split(".")[0] for key in under(shapes, prefix)})) > MOST_BLOCKS:
        raise ValueError(f"it has more than the limit of {MOST_BLOCKS} blocks in a row")
    return blocks


def kind_of(shapes: Shapes) -> str:
    keys = "\n".join(shapes)
    kinds = (kind for kind, marks in KINDS.items() if any(mark in keys for mark in marks))
    return next(kinds, "a model of an unknown kind")


def wrong_kind(file: WeightsFile, wanted: str) -> ModelError:
    return ModelError(f"{file.path.name} is not {wanted}: it is {kind_of(read_shapes(file))}")


@contextmanager
def complete(source: WeightsFile | Path) -> Iterator[None]:
    """Around code that takes for granted the shapes or the settings which such a model must have."""
    name = (source if isinstance(source, Path) else source.path).name
    try:
        yield
    except (ModelError, OSError, MemoryError, ImportError):
        raise
    except KeyError as error:
        raise ModelError(f"{name} is incomplete, or of a variant that cannot be run: it lacks {error}") from error
    except Exception as error:  # diffusers and transformers refuse a setting with errors of every kind
        raise ModelError(f"{name} is damaged, or of a variant that cannot be run ({error!s:.200})") from error
