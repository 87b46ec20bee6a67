"""Reading tensors from a weights file, and writing one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from latentloom.diffusion.header import format_of, read_entries
from latentloom.diffusion.key_names import Rows
from latentloom.diffusion.pickles import load_tensors
from latentloom.diffusion.stored import Stored, taken
from latentloom.diffusion.values import ModelError, WeightsFile

Reader = Callable[[str], Tensor]
StoredReader = Callable[[str, Rows], Stored]
PLAIN_GGUF_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "F64": torch.float64}


@contextmanager
def reading(file: WeightsFile, device: torch.device | str = "cpu") -> Iterator[Reader]:
    """Quantised tensors come as their values."""
    with reading_stored(file) as read:
        yield lambda key: read(key, ()).to(device).value()


@contextmanager
def reading_stored(file: WeightsFile) -> Iterator[StoredReader]:
    """It gives copies, not views of a mapped file: the user may overwrite or delete that while we hold them."""
    _check_unchanged(file)
    with ExitStack() as stack:
        match format_of(file.path):
            case "pickle":
                mapped = load_tensors(file.path)
                yield lambda key, rows: Stored.of(taken(mapped[key], rows) if rows else mapped[key].clone())
            case "gguf":
                yield partial(_from_gguf, file)
            case _:
                yield _safetensors_reader(file, stack)
    _check_unchanged(file)


def read_tensors(file: WeightsFile, keys: Iterable[str]) -> dict[str, Tensor]:
    with reading(file) as read:
        return {key: read(key) for key in keys}


def write_tensors(tensors: Mapping[str, Tensor], path: Path, metadata: Mapping[str, str] | None = None) -> None:
    """With the permissions of any new file. safetensors would let only its owner read it."""
    path.touch()
    mode = path.stat().st_mode
    save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, path, dict(metadata) if metadata else None)
    if path.stat().st_mode != mode:  # a file system with fixed permissions refuses chmod
        path.chmod(mode)


def _safetensors_reader(file: WeightsFile, stack: ExitStack) -> StoredReader:
    entries, opened = (
        read_entries(file),
        cache(lambda path: stack.enter_context(safe_open(path, "pt", backend="pread"))),
    )

    def read(key: str, rows: Rows) -> Stored:
        entry = entries[key]
        shard = opened(entry.path)
        scale = shard.get_tensor(entry.scale).flatten().expand(entry.shape[0]).contiguous() if entry.scale else None
        return Stored.of(shard.get_tensor(key), scale).part(rows)

    return read


def _from_gguf(file: WeightsFile, key: str, rows: Rows) -> Stored:
    from gguf import GGML_QUANT_SIZES

    from latentloom.diffusion.gguf_files import listing

    shape, kind, offset, size = listing(file)[key]
    data = torch.from_numpy(np.fromfile(file.path, np.uint8, size, offset=offset))
    if kind.name in PLAIN_GGUF_TYPES:
        return Stored.of(data.view(PLAIN_GGUF_TYPES[kind.name]).view(shape)).part(rows)
    stored = Stored(data, coding=int(kind))
    if shape[-1] % GGML_QUANT_SIZES[kind][0]:  # its blocks run across rows
        return Stored(stored.value().view(shape)).part(rows)
    return replace(stored, data=data.view(*shape[:-1], -1)).part(rows)


def _check_unchanged(file: WeightsFile) -> None:
    if file.stamp and WeightsFile.at(file.path) != file:
        raise ModelError(f"{file.path.name} changed while the workflow was running; run it again")
