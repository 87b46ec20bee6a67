"""Attention as plain matrix products over blocks of queries, which oneDNN runs on the bfloat16 instructions."""

import torch
from torch import Tensor

from latentloom.diffusion.fused.kernels import Kernels

# As many scores as stay in the processor's cache between the two products: 512 queries against 4,096 keys.
SCORES_PER_BLOCK = 512 * 4096


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(query keyᵀ) value, each being heads × tokens × width."""
    result = torch.empty_like(query)
    rows = max(64, SCORES_PER_BLOCK // key.shape[1])
    heads = max(1, rows // query.shape[1])
    for queries, keys, values, out in zip(*(part.split(heads) for part in (query, key, value, result)), strict=True):
        for block, out_block in zip(queries.split(rows, 1), out.split(rows, 1), strict=True):
            out_block.copy_((block @ keys.mT).softmax(-1) @ values)
    return result


class BlockedKernels(Kernels):
    def attended(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        parts = (part.flatten(0, 1).contiguous() for part in (query * query.shape[-1] ** -0.5, key, value))
        return attend(*parts).view(query.shape)
