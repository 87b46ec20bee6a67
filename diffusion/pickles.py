"""Reading .ckpt and .pt files for their tensors, without running any of the code that a pickle can name."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from latentloom.diffusion.values import ModelError

# Trainers leave objects of these packages beside the weights. Each is replaced by an inert one.
BYSTANDERS = ("pytorch_lightning.", "lightning.", "numpy.", "omegaconf.", "argparse.")


class Inert:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Every tensor in the file; those in nested dictionaries get dotted names."""
    is_zip = zipfile.is_zipfile(path)  # torch's older format cannot be mapped or searched
    try:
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
    return _flatten(contents.get("state_dict", contents) if isinstance(contents, Mapping) else {}, "", depth=2)


def _flatten(contents: Mapping[Any, Any], prefix: str, depth: int) -> dict[str, torch.Tensor]:
    tensors = {}
    for key, value in contents.items():
        if isinstance(value, torch.Tensor):
            tensors[f"{prefix}{key}"] = value.detach()
        elif isinstance(value, Mapping) and depth:
            tensors |= _flatten(value, f"{prefix}{key}.", depth - 1)
    return tensors
