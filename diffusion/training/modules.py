"""Networks as they are needed for training: whole, or frozen and as fast as frozen ones can be."""

from typing import Any

import torch
from torch import Tensor, nn

from latentloom.diffusion import networks, tuning
from latentloom.diffusion.cpu import winograd
from latentloom.diffusion.training.loop import Workshop
from latentloom.diffusion.training.values import TrainingPlan
from latentloom.diffusion.values import Network


def trainable(network: Network, plan: TrainingPlan, workshop: Workshop) -> Any:
    return _placed(networks.load(network).float(), plan, workshop)


def frozen(network: Network, plan: TrainingPlan, workshop: Workshop) -> Any:
    dtype = torch.float32 if network.kind == "clip" else workshop.precision(plan)
    module, has_winograd = networks.load(network, dtype), (workshop.device.target.type, dtype) == ("cpu", torch.float32)
    tuning.replace_layers(module, lambda layer: FrozenConv.swap(layer) if has_winograd else None, dtype)
    return _placed(module, plan, workshop)


def _placed(module: Any, plan: TrainingPlan, workshop: Workshop) -> Any:
    if plan.checkpoints_gradients and hasattr(module, "enable_gradient_checkpointing"):
        module.enable_gradient_checkpointing()
    return nn.Module.to(module, workshop.device.target, memory_format=torch.channels_last)  # type: ignore[call-overload]


class FrozenConv(nn.Module):
    """Winograd both ways: a convolution's gradient is the convolution with its filters turned round."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.in_channels, self.out_channels = layer.in_channels, layer.out_channels
        self.kernel_size, self.stride, self.padding = layer.kernel_size, layer.stride, layer.padding
        reverse = nn.Conv2d(layer.out_channels, layer.in_channels, 3, bias=False, device="meta")
        reverse.weight = nn.Parameter(layer.weight.flip(2, 3).transpose(0, 1), requires_grad=False)
        self.there, self.back = winograd.WinogradConv(layer), winograd.WinogradConv(reverse)

    @classmethod
    def swap(cls, layer: nn.Module) -> nn.Module | None:
        return cls(layer) if isinstance(layer, nn.Conv2d) and winograd.suits(layer) else None

    def forward(self, x: Tensor) -> Tensor:
        return _BothWays.apply(x, self)


class _BothWays(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: FrozenConv) -> Tensor:
        context.layer = layer
        return layer.there(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.back(gradient), None
