"""Reading tensors from a weights file."""

from collections.abc import Iterable

import torch
from latentloom.diffusion.header import is_pickle
from latentloom.diffusion.pickles import load_tensors
from latentloom.diffusion.values import ModelError, WeightsFile
from safetensors import safe_open


def read_tensors(file: WeightsFile, keys: Iterable[str]) -> dict[str, torch.Tensor]:
    """Copies, not views of a mapped file: the user may overwrite or delete it while we hold them."""
    _check_unchanged(file)
    if is_pickle(file.path):
        mapped = load_tensors(file.path)
        tensors = {key: mapped[key].clone() for key in keys}
    else:
        with safe_open(file.path, "pt", backend="pread") as opened:
            tensors = {key: opened.get_tensor(key) for key in keys}
    _check_unchanged(file)
    return tensors


def _check_unchanged(file: WeightsFile) -> None:
    if WeightsFile.at(file.path) != file:
        raise ModelError(f"{file.path.name} changed while the workflow was running; run it again")
