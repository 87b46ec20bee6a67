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
    size = batch.shape[-2:]
    starts = ([*range(0, side - tile, tile - overlap), max(0, side - tile)] for side in size)
    corners = list(itertools.product(*starts))
    results, total, done = [], len(batch) * len(corners), itertools.count(1)
    for picture in batch[:, None]:
        sums = weights = np.zeros(0, np.float32)
        for top, left in corners:
            piece = picture[..., top : top + tile, left : left + tile]
            output = apply(piece)
            scale = Fraction(output.shape[-1], piece.shape[-1])
            whole = tuple(int(side * scale) for side in size)
            if not sums.size:
                sums, weights = np.zeros((*output.shape[:2], *whole), np.float32), np.zeros(whole, np.float32)
            rows, columns = (
                slice(int(at * scale), int(at * scale) + n)
                for at, n in zip((top, left), output.shape[-2:], strict=True)
            )
            share = inner_fade((rows, columns), whole, (int(overlap * scale),) * 2)
            sums[..., rows, columns] += output * share
            weights[rows, columns] += share
            if total > 1:
                on_progress(next(done), total)
        results.append(sums / weights)
    return np.concatenate(results)
