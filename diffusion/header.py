"""The names and shapes in a weights file, read without its weights."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from safetensors import SafetensorError, safe_open

from latentloom.diffusion.values import ModelError, WeightsFile

Shapes = Mapping[str, tuple[int, ...]]

# How the files that people get in place of a model begin.
IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"<!doctype": "a web page; download the file itself",
    b"<html": "a web page; download the file itself",
    b'{"': "JSON text, perhaps an error from the site that it came from",
    b"\x89png": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"gguf": "a GGUF file, which cannot be read",
}
# A part of a key that gives away what a file is, most telling first.
KINDS = {
    "a LoRA": ("lora_down", "lora_A", "lora.down", "hada_w1", "lokr_w1"),
    "a ControlNet": ("input_hint_block", "controlnet_cond_embedding"),
    "a textual-inversion embedding": ("emb_params", "string_to_param"),
    "a FLUX or SD3 model, which cannot be run": ("double_blocks.", "joint_blocks."),
    "a checkpoint": ("model.diffusion_model.",),
    "only the denoiser of a model": ("time_embed",),
    "a VAE": ("decoder.conv_in",),
    "a text encoder": ("token_embedding",),
}
LARGEST_HEADER = 100_000_000  # safetensors' own limit


def is_pickle(path: Path) -> bool:
    """Go by content, because people rename .safetensors to .ckpt and back."""
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise ModelError(f"{path.name} is empty; download it again")
    if start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= LARGEST_HEADER:
        return False
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return True
    impostors = (what for magic, what in IMPOSTORS.items() if start.lstrip().lower().startswith(magic))
    raise ModelError(f"{path.name} is not a model: it is {next(impostors, 'neither safetensors nor a torch file')}")


@lru_cache(maxsize=64)
def read_shapes(file: WeightsFile) -> Shapes:
    if is_pickle(file.path):
        from latentloom.diffusion.pickles import load_tensors

        return {key: tuple(tensor.shape) for key, tensor in load_tensors(file.path).items()}
    try:
        with safe_open(file.path, "numpy") as tensors:
            return {key: tuple(tensors.get_slice(key).get_shape()) for key in tensors.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ModelError(
            f"{file.path.name} is {_damage(file.path) or f'damaged ({error})'}; download it again"
        ) from None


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
    return len({key.split(".")[0] for key in under(shapes, prefix)})


def kind_of(shapes: Shapes) -> str:
    keys = "\n".join(shapes)
    kinds = (kind for kind, marks in KINDS.items() if any(mark in keys for mark in marks))
    return next(kinds, "a model of an unknown kind")


def wrong_kind(file: WeightsFile, wanted: str) -> ModelError:
    return ModelError(f"{file.path.name} is not {wanted}: it is {kind_of(read_shapes(file))}")


@contextmanager
def complete(file: WeightsFile) -> Iterator[None]:
    """Around code that looks up the shapes which such a file must have."""
    try:
        yield
    except KeyError as error:
        raise ModelError(
            f"{file.path.name} is incomplete, or of a variant that cannot be run: it lacks {error}"
        ) from None
