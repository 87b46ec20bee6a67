"""Attention as plain matrix products over blocks of queries, which oneDNN runs on the bfloat16 instructions."""

import torch
from diffusers.models.attention_processor import Attention
from torch import Tensor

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


class BlockedAttention:
    """An attention processor for the UNet's token sequences and the VAE's feature maps."""

    def __call__(
        self,
        layer: Attention,
        x: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: None = None,
        temb: None = None,
    ) -> Tensor:
        is_map = x.ndim == 4
        tokens = layer.group_norm(x).flatten(2).mT if is_map else x
        context = tokens if encoder_hidden_states is None else encoder_hidden_states
        projections = layer.to_q(tokens) * layer.scale, layer.to_k(context), layer.to_v(context)
        mixed = attend(*(layer.head_to_batch_dim(projection).contiguous() for projection in projections))
        result = layer.to_out[0](layer.batch_to_head_dim(mixed))
        return x + result.mT.reshape(x.shape) if is_map else result
