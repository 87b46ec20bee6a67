"""One attention for all the transformers, in the place of diffusers' five processors, and its rotary positions."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentloom.diffusion.adopting import Adopting
from latentloom.diffusion.tuning import kernels_for
from latentloom.diffusion.values import Array

shared_kernels = cache(kernels_for)


def rotations(positions: Array, widths: Sequence[int], base: float, device: torch.device) -> Tensor:
    """Su et al. 2021: a unit complex number for each token and pair of channels. Each axis has its share of those."""
    angles = [np.outer(positions[:, axis], base ** (np.arange(0, n, 2) / -n)) for axis, n in enumerate(widths)]
    return torch.from_numpy(np.exp(1j * np.concatenate(angles, 1)).astype(np.complex64)[:, None]).to(device)


class JointAttention(Adopting):
    """Over the picture's tokens, and with them the text's, which have layers of their own."""

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.heads = original.heads

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        image_rotary_emb: Tensor | None = None,
        freqs_cis: Tensor | None = None,  # as Z-Image's blocks call the same
        attention_mask: None = None,
    ) -> Tensor | tuple[Tensor, Tensor | None]:
        image, text = hidden_states, encoder_hidden_states
        parts = self._heads(self.to_q(image), self.to_k(image), self.to_v(image))
        if text is not None:
            added = self._heads(self.add_q_proj(text), self.add_k_proj(text), self.add_v_proj(text), "norm_added")
            parts = [torch.cat(pair, 1) for pair in zip(added, parts, strict=True)]
        mixed = _attended(parts, freqs_cis if image_rotary_emb is None else image_rotary_emb)
        if text is None:
            return self.to_out[0](mixed) if hasattr(self, "to_out") else mixed
        text, image = (part.contiguous() for part in mixed.tensor_split([text.shape[1]], 1))
        return self.to_out[0](image), self.to_add_out(text) if hasattr(self, "to_add_out") else None

    def _heads(self, query: Tensor, key: Tensor, value: Tensor, norm: str = "norm") -> list[Tensor]:
        query, key, value = (part.unflatten(-1, (self.heads, -1)) for part in (query, key, value))
        if hasattr(self, f"{norm}_q"):
            query, key = getattr(self, f"{norm}_q")(query), getattr(self, f"{norm}_k")(key)
        return [query, key, value]


class ParallelAttention(JointAttention):
    """FLUX.2's later blocks, whose attention and feed-forward layers share one projection in and one out."""

    def forward(self, hidden_states: Tensor, image_rotary_emb: Tensor) -> Tensor:  # type: ignore[override]
        width = hidden_states.shape[-1]
        query, key, value, rest = self.to_qkv_mlp_proj(hidden_states).tensor_split([width, 2 * width, 3 * width], -1)
        mixed = _attended(self._heads(query, key, value), image_rotary_emb)
        return self.to_out(torch.cat([mixed, self.mlp_act_fn(rest)], -1))


def _attended(parts: Sequence[Tensor], turns: Tensor | None) -> Tensor:
    """From batch × tokens × heads × width to batch × tokens × (heads × width)."""
    query, key, value = parts
    if turns is not None:
        query, key = _rotated(query, turns), _rotated(key, turns)
    mixed = shared_kernels(query.device, query.dtype).attended(*(part.transpose(1, 2) for part in (query, key, value)))
    return mixed.transpose(1, 2).flatten(2)


def _rotated(x: Tensor, turns: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) * turns).flatten(-2).to(x.dtype)
