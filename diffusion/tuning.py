"""Putting a module on a device, with the fastest layers for it. The choice goes by capability, so results repeat."""

from collections.abc import Callable

import torch
from diffusers import ControlNetModel, UNet2DConditionModel
from diffusers.models.autoencoders import vae
from torch import nn

from latentloom.diffusion.cpu import packed, widening, winograd
from latentloom.diffusion.cpu.attention import BlockedKernels
from latentloom.diffusion.cuda.kernels import CudaKernels
from latentloom.diffusion.device import cpu_has_bfloat16, has_triton, is_tuned_gpu
from latentloom.diffusion.fused import autoencoder, unet
from latentloom.diffusion.fused.blocks import Fused
from latentloom.diffusion.fused.kernels import Kernels
from latentloom.diffusion.mps import MpsKernels

Swap = Callable[[nn.Module], nn.Module | None]

FUSED: dict[type, type[Fused]] = {
    UNet2DConditionModel: unet.Unet,
    ControlNetModel: unet.ControlNet,
    vae.Encoder: autoencoder.Encoder,
    vae.Decoder: autoencoder.Decoder,
}


def prepare(module: nn.Module, target: torch.device, dtype: torch.dtype) -> nn.Module:
    kernels, is_fused = kernels_for(target, dtype), any(type(part) in FUSED for part in (module, *module.children()))
    _place(module, target, dtype, is_plain=is_fused and kernels.reads_weights)
    return fused(module, kernels)


def renew(module: nn.Module, name: str, layer: nn.Module, target: torch.device, dtype: torch.dtype) -> None:
    """Give a layer of a prepared module the weights of a plain one, such that whatever refers to it sees them."""
    old = module.get_submodule(name)
    if any(isinstance(part, Fused) and part.kernels.reads_weights for part in (module, *module.children())):
        with torch.inference_mode():  # in which the old weights may have been made
            old.load_state_dict(layer.state_dict())
    else:
        _place(holder := nn.Sequential(layer), target, dtype, is_plain=False)
        vars(old).update(vars(holder[0]))


def fused(module: nn.Module, kernels: Kernels) -> nn.Module:
    if type(module) in FUSED:
        return FUSED[type(module)](module, kernels)
    for name, child in list(module.named_children()):
        if type(child) in FUSED:
            setattr(module, name, fused(child, kernels))
    return module


def kernels_for(target: torch.device, dtype: torch.dtype) -> Kernels:
    if is_tuned_gpu(target) and dtype != torch.float32 and has_triton(target):
        from latentloom.diffusion.cuda.fusing import TritonKernels

        return TritonKernels(target)
    if is_tuned_gpu(target):
        return CudaKernels(target)
    if target.type == "mps":
        return MpsKernels()
    # With AMX, torch's own attention kernel uses the matrix units.
    return BlockedKernels() if _packs(target, dtype) and not torch.cpu.get_capabilities().get("amx_bf16") else Kernels()


def _packs(target: torch.device, dtype: torch.dtype) -> bool:
    return target.type == "cpu" and dtype == torch.bfloat16 and cpu_has_bfloat16()


def _place(module: nn.Module, target: torch.device, dtype: torch.dtype, is_plain: bool) -> None:
    def swap(layer: nn.Module) -> nn.Module | None:
        if _packs(target, dtype):
            return packed.swap(layer, dtype)
        if dtype != torch.float32 or is_plain:
            return None
        return (winograd.swap(layer) if target.type == "cpu" else None) or widening.swap(layer)

    replace_layers(module, swap, dtype)
    if target.type != "cpu":
        form = torch.channels_last if target.type == "cuda" else torch.preserve_format
        nn.Module.to(module, target, memory_format=form)  # type: ignore[call-overload]


def replace_layers(module: nn.Module, swap: Swap, dtype: torch.dtype) -> None:
    """Swap the layers that `swap` has something for, and convert the others' weights, one at a time to save memory."""
    for parameter in module.parameters(recurse=False):
        parameter.data = parameter.data.to(dtype)
    for name in [name for name, _ in module.named_children()]:
        if replacement := swap(child := getattr(module, name)):
            setattr(module, name, replacement)
        else:
            replace_layers(child, swap, dtype)
