"""Running a network over pictures one at a time, each in overlapping tiles if it is large."""

import itertools
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from latentloom.diffusion.arrays import inner_fade
from latentloom.diffusion.values import Array

OnProgress = Callable[[int, int], None]


def tiled(apply: Callable[[Array], Array], batch: Array, tile: int, overlap: int, on_progress: OnProgress) -> Array:
    """`apply` may scale its input by any factor at which the tiles' edges stay whole numbers."""
    starts = ([*range(0, side - tile, tile - overlap), max(0, side - tile)] for side in batch.shape[-2:])
    corners = list(itertools.product(*starts))
    total, done = len(batch) * len(corners), itertools.count(1)

    def counted(piece: Array) -> Array:
        output = apply(piece)
        if total > 1:
            on_progress(next(done), total)
        return output

    results = [
        _blended(counted, one, corners, tile, overlap) if corners[1:] else counted(one) for one in batch[:, None]
    ]
    return np.concatenate(results) if results[1:] else results[0]


def _blended(
    apply: Callable[[Array], Array], picture: Array, corners: list[tuple[int, ...]], tile: int, overlap: int
) -> Array:
    sums = weights = np.zeros(0, np.float32)
    for top, left in corners:
        piece = picture[..., top : top + tile, left : left + tile]
        output = apply(piece)
        scale = Fraction(output.shape[-1], piece.shape[-1])
        whole = tuple(int(side * scale) for side in picture.shape[-2:])
        if not sums.size:
            sums, weights = np.zeros((*output.shape[:2], *whole), np.float32), np.zeros(whole, np.float32)
        rows, columns = (
            slice(int(at * scale), int(at * scale) + n) for at, n in zip((top, left), output.shape[-2:], strict=True)
        )
        share = inner_fade((rows, columns), whole, (int(overlap * scale),) * 2)
        sums[..., rows, columns] += output * share
        weights[rows, columns] += share
    return sums / weights
