"""Large float32 matrix products on a CPU, in seven products of half the size where the usual way takes eight.

This is Winograd's form of Strassen's algorithm. Its error is a few times the usual one: about 2e-6 over two levels.
"""

import torch
from torch import Tensor

# Below these, or with more cores than memory can feed, the extra sums cost more than the product that they save.
LEAST_ROWS, LEAST_WIDTH, MOST_THREADS = 512, 1200, 4


def pays(x: Tensor) -> bool:
    return x.dtype == torch.float32 and x.shape[:-1].numel() >= LEAST_ROWS and torch.get_num_threads() <= MOST_THREADS


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return _product(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])


def _halves(rows: int, weight: Tensor) -> bool:
    return rows >= LEAST_ROWS and min(weight.shape) >= LEAST_WIDTH and not any(n % 2 for n in (rows, *weight.shape))


def _quarters(matrix: Tensor) -> list[Tensor]:
    return [quarter for half in matrix.chunk(2) for quarter in half.chunk(2, 1)]


def _product(x: Tensor, weight: Tensor, out: Tensor | None = None) -> Tensor:
    """x weightᵀ. The order of the steps lets the result's quarters hold most of what is in between."""
    out = x.new_empty(len(x), len(weight)) if out is None else out
    if not _halves(len(x), weight):
        return torch.mm(x, weight.T, out=out)
    (a11, a12, a21, a22), (b11, b21, b12, b22), (c11, c12, c21, c22) = map(_quarters, (x, weight, out))
    left, right = a21 + a22, b12 - b11
    _product(left, right, c22)
    _product(left.sub_(a11), torch.sub(b22, right, out=right), c12)
    shared = _product(a11, b11)
    _product(a12, b21, c11).add_(shared)
    shared += c12
    _product(torch.sub(a12, left, out=left), b22, c12).add_(shared).add_(c22)
    _product(a22, right.sub_(b21), c21)
    shared += _product(torch.sub(a11, a21, out=left), torch.sub(b22, b12, out=right))
    torch.sub(shared, c21, out=c21)
    c22 += shared
    return out
