"""What Apple's GPUs need done differently."""

import torch
from torch import Tensor

from latentloom.diffusion.fused.kernels import Kernels

MOST_SCORES = 2**27  # 512 MB in float32


class MpsKernels(Kernels):
    def attended(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Some queries at a time: here torch may hold all their scores at once, and ends the process beyond 4 GB."""
        blocks = query.split(max(1, MOST_SCORES // key.shape[:-1].numel()), 2)
        return torch.cat([Kernels.attended(self, block, key, value) for block in blocks], 2)
