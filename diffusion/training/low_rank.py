"""Training a LoRA (Hu et al. 2021), and writing it as kohya's trainer does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentloom.diffusion.patching import with_lora
from latentloom.diffusion.training import denoising, modules
from latentloom.diffusion.training.loop import Workshop, fit
from latentloom.diffusion.training.results import kept
from latentloom.diffusion.training.values import DatasetLatents, DatasetTexts, Losses, TrainingPlan, Weights
from latentloom.diffusion.values import Clip, Model

LAYERS = {
    "attention": r"attn[12]\.to_|self_attn\.",
    "transformers": r"attentions\.|encoder\.layers\.",
    "all": r"attentions\.|encoder\.layers\.|resnets\.|samplers\.",
}


@dataclass(frozen=True)
class Shape:
    rank: int
    alpha: float
    layers: Literal["attention", "transformers", "all"]
    with_text: bool


class Adapted(nn.Module):
    """A frozen layer with a change of low rank beside it."""

    def __init__(self, layer: Any, shape: Shape, generator: torch.Generator, device: torch.device) -> None:
        super().__init__()
        self.layer, self.scale = layer, shape.alpha / shape.rank
        taken: tuple[int, ...]
        given: tuple[int, ...]
        if isinstance(layer, nn.Linear):
            taken, given = (layer.in_features,), (layer.out_features, shape.rank)
        else:
            taken, given = (layer.in_channels, *layer.kernel_size), (layer.out_channels, shape.rank, 1, 1)
        start = (2 * torch.rand(shape.rank, *taken, generator=generator) - 1) / torch.Size(taken).numel() ** 0.5
        self.down, self.up = nn.Parameter(start.to(device)), nn.Parameter(torch.zeros(given, device=device))

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.layer, nn.Linear):
            narrow, result = functional.linear(x, self.down).flatten(0, -2), self.layer(x)
            return torch.addmm(result.flatten(0, -2), narrow, self.up.T, alpha=self.scale).view_as(result)
        narrow = functional.conv2d(x, self.down, stride=self.layer.stride, padding=self.layer.padding)
        return self.layer(x).add(functional.conv2d(narrow, self.up), alpha=self.scale)


def train(
    model: Model, latents: DatasetLatents, texts: DatasetTexts, plan: TrainingPlan, shape: Shape, workshop: Workshop
) -> tuple[Model, Clip, Weights, Losses]:
    denoising.check(model, latents, texts)

    def run() -> tuple[dict[str, Tensor], Losses]:
        unet = modules.frozen(model.network, plan, workshop)
        encoders = [modules.frozen(network, plan, workshop) for network in texts.clip.networks if shape.with_text]
        numbers = ("1", "2") if len(encoders) > 1 else ("",)
        prefixes = ["lora_unet", *(f"lora_te{number}_text_model" for number in numbers)]
        generator, alphas = torch.Generator().manual_seed(plan.seed), {}
        parameters: dict[str, Tensor] = {}
        for prefix, module in zip(prefixes, [unet, *encoders], strict=False):
            for name, layer in list(_targets(module, shape)):
                module.set_submodule(name, adapted := Adapted(layer, shape, generator, workshop.device.target))
                key = f"{prefix}_{name.replace('.', '_')}"
                parameters |= {f"{key}.lora_down.weight": adapted.down, f"{key}.lora_up.weight": adapted.up}
                alphas[f"{key}.alpha"] = torch.tensor(shape.alpha, dtype=torch.float32)
        read = denoising.live_reader(encoders, texts.clip) if encoders else denoising.cached_reader(texts)
        trained, losses = fit(
            [parameters], denoising.objective(unet, model, latents, texts, read, plan), plan, workshop
        )
        return trained | alphas, losses

    file, losses = kept(workshop.folder, "trained-lora", run)
    return *with_lora(model, texts.clip, file, 1, 1), Weights(file), losses


def _targets(module: nn.Module, shape: Shape) -> Iterator[tuple[str, nn.Module]]:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | modules.FrozenConv) and re.search(LAYERS[shape.layers], name):
            yield name, layer
