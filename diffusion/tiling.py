"""Running a network over pictures one at a time, each in overlapping tiles if it is large."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from latentloom.diffusion.arrays import Window, inner_fade
from latentloom.diffusion.values import Array

OnProgress = Callable[[int, int], None]


def tiled(
    apply: Callable[[Array], Array], batch: Array, tile: int, overlap: int, on_progress: OnProgress, grid: int = 1
) -> Array:
    """`apply` may scale its input by any factor at which multiples of `grid` stay whole numbers."""
    rows, columns = (_cuts(side, tile, overlap, grid) for side in batch.shape[-2:])
    windows = list(itertools.product(rows, columns))
    total, done = len(batch) * len(windows), itertools.count(1)

    def counted(piece: Array) -> Array:
        output = apply(piece)
        if total > 1:
            on_progress(next(done), total)
        return output

    results = [_blended(counted, one, windows, overlap) if windows[1:] else counted(one) for one in batch[:, None]]
    return np.concatenate(results) if results[1:] else results[0]


def _cuts(side: int, tile: int, overlap: int, grid: int) -> list[slice]:
    """As few as will do, and then as short, so that no more than the overlap is computed twice."""
    if side <= tile:
        return [slice(0, side)]
    count = math.ceil((side - overlap) / (tile - overlap))
    length = math.ceil((side + (count - 1) * overlap) / (count * grid)) * grid
    return [slice(start, start + length) for start in (*range(0, side - length, length - overlap), side - length)]


def _blended(apply: Callable[[Array], Array], picture: Array, windows: list[Window], overlap: int) -> Array:
    sums = weights = np.zeros(0, np.float32)
    for window in windows:
        piece = picture[..., *window]
        output = apply(piece)
        scale = Fraction(output.shape[-1], piece.shape[-1])
        whole = tuple(int(side * scale) for side in picture.shape[-2:])
        if not sums.size:
            sums, weights = np.zeros((*output.shape[:2], *whole), np.float32), np.zeros(whole, np.float32)
        rows, columns = (slice(int(cut.start * scale), int(cut.stop * scale)) for cut in window)
        share = inner_fade((rows, columns), whole, (int(overlap * scale),) * 2)
        sums[..., rows, columns] += output * share
        weights[rows, columns] += share
    return sums / weights
