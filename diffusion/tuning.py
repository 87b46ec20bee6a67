"""Putting a module on a device, with the fastest layers for it. The choice goes by capability, so results repeat."""

from collections.abc import Callable

import torch
from diffusers.models.attention_processor import Attention
from torch import nn

from latentloom.diffusion.cpu import packed, widening, winograd
from latentloom.diffusion.cpu.attention import BlockedAttention
from latentloom.diffusion.device import cpu_has_bfloat16

Swap = Callable[[nn.Module], nn.Module | None]


def prepare(module: nn.Module, target: torch.device, dtype: torch.dtype) -> nn.Module:
    if dtype == torch.float32:
        on_cpu = target.type == "cpu"
        replace_layers(module, lambda layer: (winograd.swap(layer) if on_cpu else None) or widening.swap(layer), dtype)
    elif target.type == "cpu" and dtype == torch.bfloat16 and cpu_has_bfloat16():
        # With AMX, torch's own attention kernel uses the matrix units.
        pack(module, dtype, block_attention=not torch.cpu.get_capabilities().get("amx_bf16"))
        return module
    else:
        replace_layers(module, lambda layer: None, dtype)
        if target.type == "cuda":
            nn.Module.to(module, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module.to(target)


def renew(module: nn.Module, name: str, layer: nn.Module, target: torch.device, dtype: torch.dtype) -> None:
    """Put a plain layer with other weights in the place of one in a prepared module."""
    module.set_submodule(name, prepare(nn.Sequential(layer), target, dtype).get_submodule("0"))


def pack(module: nn.Module, dtype: torch.dtype, block_attention: bool) -> None:
    replace_layers(module, lambda layer: packed.swap(layer, dtype), dtype)
    for layer in module.modules():
        if block_attention and isinstance(layer, Attention):
            layer.set_processor(BlockedAttention())


def replace_layers(module: nn.Module, swap: Swap, dtype: torch.dtype) -> None:
    """Swap the layers that `swap` has something for, and convert the others' weights, one at a time to save memory."""
    for parameter in module.parameters(recurse=False):
        parameter.data = parameter.data.to(dtype)
    for name in [name for name, _ in module.named_children()]:
        if replacement := swap(child := getattr(module, name)):
            setattr(module, name, replacement)
        else:
            replace_layers(child, swap, dtype)
