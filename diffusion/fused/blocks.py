"""The blocks that UNets, ControlNets and VAEs share."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from latentloom.diffusion.adopting import Adopting
from latentloom.diffusion.fused.kernels import Kernels, Layer

Block = Any  # diffusers' module, of which only the layers are used


class Fused(Adopting):
    def __init__(self, plain: nn.Module, kernels: Kernels) -> None:
        super().__init__(plain)
        self.kernels = kernels
        self._own_projections = {
            layer: kernels.joined([layer.to_q, layer.to_k, layer.to_v])
            for name, layer in self.blocks_with("to_q").items()
            if not name.endswith("attn2")
        }

    def blocks_with(self, attribute: str) -> dict[str, Block]:
        return {name: block for name, block in self.named_modules() if getattr(block, attribute, None) is not None}

    def resnet(self, block: Block, x: Tensor, time: Tensor | None = None) -> Tensor:
        kernels = self.kernels
        inner = kernels.convolved_and_normed(block.conv1, kernels.group_normed(block.norm1, x), time, block.norm2)
        shortcut = x if block.conv_shortcut is None else kernels.convolved(block.conv_shortcut, x)
        return kernels.convolved(block.conv2, inner, shortcut)

    def attention(self, block: Block, tokens: Tensor, heard: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Over the tokens themselves, or over the keys and values that were heard."""
        parts = (block.to_q(tokens), *heard) if heard else self._own_projections[block](tokens)
        mixed = self.kernels.attended(*(part.unflatten(-1, (block.heads, -1)).transpose(1, 2) for part in parts))
        return block.to_out[0](mixed.transpose(1, 2).flatten(2))

    def transformer(self, block: Block, x: Tensor, prompts: Mapping[Layer, Tensor]) -> Tensor:
        """`prompts` has their keys and values, by the layer that made them."""
        kernels, change = self.kernels, None

        def mapped(layer: Layer, x: Tensor) -> Tensor:
            return layer(x) if block.use_linear_projection else kernels.convolved(layer, x)

        tokens = mapped(block.proj_in, kernels.group_normed(block.norm, x, activates=False)).flatten(1, 2)
        for inner in block.transformer_blocks:
            heard = prompts[inner.attn2.to_k], prompts[inner.attn2.to_v]
            tokens, normed = kernels.added_and_normed(tokens, change, inner.norm1)
            tokens, normed = kernels.added_and_normed(tokens, self.attention(inner.attn1, normed), inner.norm2)
            tokens, normed = (for_each_row(one, len(heard[0])) for one in (tokens, normed))
            tokens, normed = kernels.added_and_normed(tokens, self.attention(inner.attn2, normed, heard), inner.norm3)
            change = inner.ff.net[2](kernels.gated(inner.ff.net[0].proj, normed))
        assert change is not None
        return mapped(block.proj_out, change.add_(tokens).unflatten(1, x.shape[1:3])).add_(for_each_row(x, len(tokens)))


def for_each_row(x: Tensor, rows: int) -> Tensor:
    """A batch that is the same latents under several prompts is computed only once, until it first hears of them."""
    return x if len(x) == rows else x.repeat(rows // len(x), *[1] * (x.ndim - 1))
