"""Reading .ckpt and .pt files for their tensors, without running any of the code that a pickle can name."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import torch

from latentloom.diffusion.header import MOST_TENSORS, check_count
from latentloom.diffusion.values import ModelError

# Trainers leave objects of these packages beside the weights. Each is replaced by an inert one.
BYSTANDERS = ("pytorch_lightning.", "lightning.", "numpy.", "omegaconf.", "argparse.")
LONGEST_KEY = 1000


class Inert:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Every tensor in the file; those in nested dictionaries get dotted names."""
    try:
        is_zip = zipfile.is_zipfile(path)  # torch's older format cannot be mapped or searched
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        if refused := [name for name in names if not name.startswith(BYSTANDERS)]:
            raise ModelError(f"{path.name} holds code ({', '.join(refused)}) as well as weights, and was not loaded")
        with torch.serialization.safe_globals([(Inert, name) for name in names]):
            contents = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except ModelError:
        raise
    except pickle.UnpicklingError:
        raise ModelError(f"{path.name} is damaged or holds code as well as weights, and was not loaded") from None
    except Exception:
        raise ModelError(f"{path.name} is truncated or damaged; download it again") from None
    weights = contents.get("state_dict", contents) if isinstance(contents, Mapping) else {}
    # A pickle can use one dictionary, or one number, any number of times.
    entries = list(islice(_entries(weights, "", depth=3), MOST_TENSORS + 1))
    check_count(len(entries), path)
    tensors, size = {key: one.detach() for key, one in entries if isinstance(one, torch.Tensor)}, path.stat().st_size
    for key, tensor in tensors.items():
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or tensor.nbytes > size:
            raise ModelError(f"{path.name} does not hold {key} as plain numbers, so it cannot be read")
    return tensors


def _entries(contents: object, prefix: str, depth: int) -> Iterator[tuple[str, object]]:
    if depth and isinstance(contents, Mapping):
        for key, value in contents.items():
            if isinstance(key, str | int):
                yield (name := f"{prefix}{key!s:.{LONGEST_KEY}}"), value
                yield from _entries(value, f"{name}.", depth - 1)
