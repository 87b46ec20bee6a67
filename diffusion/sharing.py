"""Work in a UNet that need not be repeated: across the prompts of one pass, and across the steps of one run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Projections = dict[nn.Module, Tensor]


@contextmanager
def shared_start(unet: Any, copies: int) -> Iterator[None]:
    """For a batch that is the same latents several times over. Until it first reads a prompt, so are its features."""

    def once(forward: Callable[..., Tensor], *tensors: Tensor, **options: Any) -> Tensor:
        result = forward(*(tensor[: len(tensor) // copies] for tensor in tensors), **options)
        return torch.cat([result] * copies)

    first = unet.down_blocks[0]
    with ExitStack() as stack:
        # SDXL hears of the prompt from the start, through its timestep's embedding.
        if copies > 1 and not unet.config.addition_embed_type:
            attentions = getattr(first, "attentions", ())[:1]
            for layer in (first.resnets[0], *(one.transformer_blocks[0].attn1 for one in attentions)):
                stack.enter_context(_wrapped(layer, once))
        yield


def prompt_readers(unet: nn.Module) -> list[nn.Module]:
    return [layer for name, layer in unet.named_modules() if name.endswith(("attn2.to_k", "attn2.to_v"))]


@contextmanager
def remembered(readers: list[nn.Module], known: Projections) -> Iterator[None]:
    """The keys and values of these prompts are the same at every step."""

    def recall(layer: nn.Module, forward: Callable[[Tensor], Tensor], context: Tensor) -> Tensor:
        if layer not in known:
            known[layer] = forward(context)
        return known[layer]

    with ExitStack() as stack:
        for layer in readers:
            stack.enter_context(_wrapped(layer, partial(recall, layer)))
        yield


@contextmanager
def _wrapped(layer: nn.Module, around: Callable[..., Tensor]) -> Iterator[None]:
    layer.forward = partial(around, layer.forward)
    try:
        yield
    finally:
        del layer.forward
