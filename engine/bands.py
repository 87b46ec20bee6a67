"""NumPy's work on a large array, on several cores. NumPy itself uses one."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

T = TypeVar("T")
BYTES_PER_BAND = 4 << 20
MOST_THREADS = 8  # more would wait for the memory


def in_bands(work: Callable[..., T], *arrays: np.ndarray) -> list[T]:
    """Call `work` with matching parts of arrays that agree in their first two axes."""
    sides, size = arrays[0].shape[:2], max(array.nbytes for array in arrays)
    if (count := min(size // BYTES_PER_BAND, max(sides, default=1))) < 2:
        return [work(*arrays)]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        return list(pool.map(work, *(np.array_split(array, count, sides.index(max(sides))) for array in arrays)))


def copied(array: np.ndarray) -> np.ndarray:
    _copy_into(result := np.empty(array.shape, array.dtype), array)
    return result


def joined(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """As `np.concatenate`."""
    ends, shape = np.cumsum([array.shape[axis] for array in arrays]), list(arrays[0].shape)
    shape[axis] = ends[-1]
    result = np.empty(shape, np.result_type(*arrays))
    for place, array in zip(np.split(result, ends[:-1], axis), arrays, strict=True):
        _copy_into(place, array.astype(result.dtype, copy=False))
    return result


def _copy_into(place: np.ndarray, array: np.ndarray) -> None:
    """A row at a time where rows are whole, since NumPy is slow over a picture's three innermost numbers."""
    if array.size and array.ndim > 2 and array.strides[-1] == array.itemsize:
        row = f"V{array.shape[-1] * array.itemsize}"
        place, array = place.view(row), array.view(row)
    in_bands(np.copyto, place, array)
