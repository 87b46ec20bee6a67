"""What SD3's ControlNets add to its blocks' outputs."""

import json
import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import torch
from diffusers.models.embeddings import get_2d_sincos_pos_embed_from_grid
from torch import Tensor

from latentloom.diffusion import vae
from latentloom.diffusion.control import fitted_hint
from latentloom.diffusion.families.sd3 import SD3, widened
from latentloom.diffusion.families.transformer import Told
from latentloom.diffusion.passes import Row, of_rows
from latentloom.diffusion.patch_tokens import padded
from latentloom.diffusion.regions import Region
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import Control, Model, ModelError

PATCH = 2
SPAN_OF_POSITIONS = 15  # over the shorter side


class Controls:
    """For one run. The hints are encoded at once, so that the VAE may leave before the denoiser arrives."""

    def __init__(self, residency: Residency, model: Model, regions: Sequence[Region]) -> None:
        self._residency, self._hints = residency, dict[Hashable, Tensor]()
        for region in regions:
            height, width = (side.stop - side.start for side in region.window)
            for control in region.controls:
                _check_fit(control, model)
                if (key := (control.identity, height, width)) not in self._hints:
                    self._hints[key] = self._hint(control, height, width)
        self.networks = list(dict.fromkeys(control.net.network for region in regions for control in region.controls))
        self._modules = {network: residency.module(network) for network in self.networks}

    def residuals(
        self,
        controls: Sequence[Control],
        denoiser: Any,
        x: Tensor,
        size: tuple[int, int],
        time: Tensor,
        told: Told,
        rows: Sequence[Row],
    ) -> list[Tensor]:
        """For the first so many blocks. `size` is the latent's before it was padded."""
        sums: list[Tensor] = []
        for control in controls:
            module, hint = self._modules[control.net.network], self._hints[control.identity, *size]
            shown = module.pos_embed_input(of_rows(hint, rows))
            run = _without_text if module.context_embedder is None else _with_text
            outputs, repeats, count = run(module, denoiser, x, shown, time, told)
            layers = zip(module.controlnet_blocks, outputs, strict=True)
            added = [layer(output) * control.strength for layer, output in layers]
            spread = [added[index // repeats] for index in range(count)]
            sums = [old + new for old, new in zip_longest(sums, spread, fillvalue=x.new_zeros(()))]
        return sums

    def _hint(self, control: Control, height: int, width: int) -> Tensor:
        assert control.vae
        pixels = fitted_hint(control, 8 * width, 8 * height)
        gain, offset = control.net.shading
        shaded = (pixels * gain + offset).transpose(0, 2, 3, 1)
        latent = vae.encode(self._residency, control.vae, shaded, lambda *_: None)
        if latent.samples.shape[1] != SD3.latent_channels:
            raise ModelError("the ControlNet needs SD3's VAE, and the one linked to it is another family's")
        reads_text = json.loads(control.net.network.config)["joint_attention_dim"]
        shift = 0 if reads_text else SD3.latent_shift  # InstantX trained theirs without it
        return padded(self._residency.device.place((latent.samples - shift) * SD3.latent_scale, "transformer"), PATCH)


def _check_fit(control: Control, model: Model) -> None:
    configs = json.loads(control.net.network.config), json.loads(model.network.config)
    theirs, ours = (config["num_attention_heads"] * config["attention_head_dim"] for config in configs)
    if theirs != ours:
        name = control.net.network.file.path.name
        raise ModelError(f"{name} is a ControlNet for an SD3 model {theirs} wide, and {model.label} is {ours} wide")


def _with_text(
    module: Any, denoiser: Any, x: Tensor, hint: Tensor, time: Tensor, told: Told
) -> tuple[list[Tensor], int, int]:
    """InstantX's kind. Gives its blocks' outputs, how many of the denoiser's each goes to, and how many get one."""
    image, text = module.pos_embed(x) + hint, module.context_embedder(widened(told.context, module))
    embedding, outputs = module.time_text_embed(time, torch.zeros_like(told.pooled)), []
    for block in module.transformer_blocks:
        text, image = block(image, text, embedding)
        outputs.append(image)
    repeats = max(1, len(denoiser.transformer_blocks) // len(outputs))
    return outputs, repeats, repeats * len(outputs) - 1


def _without_text(
    module: Any, denoiser: Any, x: Tensor, hint: Tensor, time: Tensor, told: Told
) -> tuple[list[Tensor], int, int]:
    """The same for Stability's two kinds, each of which borrows a layer of the denoiser."""
    embeds_twice = module.config.pooled_projection_dim == hint.shape[-1]
    if embeds_twice:
        image, pooled = module.pos_embed(x) + hint, denoiser.time_text_embed.text_embedder(told.pooled)
    else:
        table = _positions(*told.size, hint.shape[-1], x.device).to(x.dtype)
        image, pooled = denoiser.pos_embed.proj(x).flatten(2).mT + table + hint, told.pooled
    embedding, outputs = module.time_text_embed(time, pooled), []
    for block in module.transformer_blocks:
        outputs.append(block(image, embedding))
        image = image if embeds_twice else outputs[-1]
    depth = len(denoiser.transformer_blocks)
    return outputs, math.ceil(depth / len(outputs)), depth


@lru_cache(maxsize=1)
def _positions(rows: int, columns: int, width: int, device: torch.device) -> Tensor:
    reaches = (side / min(rows, columns) * SPAN_OF_POSITIONS / 2 for side in (columns, rows))
    axes = [
        torch.linspace(-far, far, n) + SPAN_OF_POSITIONS / 2 for far, n in zip(reaches, (columns, rows), strict=True)
    ]
    grid = torch.stack(torch.meshgrid(*axes, indexing="xy"))
    return get_2d_sincos_pos_embed_from_grid(width, grid, output_type="pt").float().to(device)
