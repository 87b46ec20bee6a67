"""Large float32 matrix products on a CPU, in seven products of half the size where the usual way takes eight.

This is one level of Winograd's form of Strassen's algorithm. Its error is about twice the usual one.
"""

import torch
from torch import Tensor

from latentloom.diffusion.stored import Stored

# Below these, or with more cores than memory can feed, the extra sums cost more than the product that they save.
LEAST_ROWS, LEAST_WIDTH, MOST_THREADS = 512, 2048, 4
# The weight is widened so many rows at a time, into the same memory, since fresh memory costs more than the saving.
ROWS_PER_PIECE = 1536


def pays(x: Tensor, outputs: int) -> bool:
    rows, *widths = sides = x.shape[:-1].numel(), x.shape[-1], outputs
    is_large = rows >= LEAST_ROWS and min(widths) >= LEAST_WIDTH and not any(side % 2 for side in sides)
    return is_large and x.dtype == torch.float32 and torch.get_num_threads() <= MOST_THREADS


def linear(x: Tensor, weight: Stored) -> Tensor:
    """x weightᵀ. The order of the steps lets the result's quarters hold all that is in between."""
    a11, a12, a21, a22 = _quarters(rows := x.flatten(0, -2))
    s1, s3 = a21 + a22, a11 - a21
    s2 = s1 - a11
    s4 = a12 - s2
    result = x.new_empty(len(rows), len(weight.data))
    widened, sums = x.new_empty(ROWS_PER_PIECE, x.shape[-1]), x.new_empty(ROWS_PER_PIECE // 2, x.shape[-1] // 2)
    for piece, out in zip(weight.pieces(ROWS_PER_PIECE), result.split(ROWS_PER_PIECE, 1), strict=True):
        b11, b21, b12, b22 = _quarters(widened[: len(piece.data)].copy_(piece.value()))
        (c11, c12, c21, c22), t = _quarters(out), sums[: len(b11)]
        torch.mm(a11, b11.T, out=c11)
        torch.mm(s1, torch.sub(b12, b11, out=t).T, out=c22)
        c12.copy_(c11).addmm_(s2, torch.sub(b22, t, out=t).T)
        c11.addmm_(a12, b21.T)
        c21.copy_(c12).addmm_(s3, b12.sub_(b22).T, alpha=-1)
        c12.add_(c22).addmm_(s4, b22.T)
        c22 += c21
        c21.addmm_(a22, t.sub_(b21).T, alpha=-1)
    return result.unflatten(0, x.shape[:-1])


def _quarters(matrix: Tensor) -> list[Tensor]:
    return [quarter for half in matrix.chunk(2) for quarter in half.chunk(2, 1)]
