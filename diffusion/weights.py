"""Reading tensors from a weights file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from safetensors import safe_open
from torch import Tensor

from latentloom.diffusion.header import is_pickle
from latentloom.diffusion.pickles import load_tensors
from latentloom.diffusion.values import ModelError, WeightsFile

Reader = Callable[[str], Tensor]


@contextmanager
def reading(file: WeightsFile) -> Iterator[Reader]:
    """It gives copies, not views of a mapped file: the user may overwrite or delete that while we hold them."""
    _check_unchanged(file)
    if is_pickle(file.path):
        mapped = load_tensors(file.path)
        yield lambda key: mapped[key].clone()
    else:
        with safe_open(file.path, "pt", backend="pread") as opened:
            yield opened.get_tensor
    _check_unchanged(file)


def read_tensors(file: WeightsFile, keys: Iterable[str]) -> dict[str, Tensor]:
    with reading(file) as read:
        return {key: read(key) for key in keys}


def _check_unchanged(file: WeightsFile) -> None:
    if file.stamp and WeightsFile.at(file.path) != file:
        raise ModelError(f"{file.path.name} changed while the workflow was running; run it again")
