"""Upscaling models of any architecture that spandrel knows."""

from typing import Any

import numpy as np
import torch
from torch import nn

from latentloom.diffusion.header import read_shapes, wrong_kind
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.tiling import OnProgress, tiled
from latentloom.diffusion.values import Array, ModelError, UpscaleModel
from latentloom.diffusion.weights import read_tensors

TILE, OVERLAP = 512, 32
WRAPPERS = ("params_ema.", "params.", "params-ema.", "model_state_dict.", "net.")  # the first is the better copy


@torch.inference_mode()
def upscale(residency: Residency, upscaler: UpscaleModel, pixels: Array, on_progress: OnProgress) -> Array:
    target = residency.device.target
    model = residency.other(upscaler, lambda: _load(upscaler, target))
    if pixels.shape[-1] != model.input_channels:
        raise ModelError(f"{upscaler.file.path.name} takes {model.input_channels} channels, not {pixels.shape[-1]}")

    def apply(piece: Array) -> Array:
        return model(torch.tensor(piece, device=target).contiguous(memory_format=torch.channels_last)).cpu().numpy()

    return np.clip(tiled(apply, pixels.transpose(0, 3, 1, 2), TILE, OVERLAP, on_progress), 0, 1).transpose(0, 2, 3, 1)


def _load(upscaler: UpscaleModel, target: torch.device) -> tuple[Any, nn.Module]:
    try:
        import spandrel
    except (ImportError, RuntimeError) as error:
        advice = 'run `pip install ".[upscale]"`, with a torchvision that matches your torch'
        raise ModelError(f"upscaling models need spandrel, which does not import ({error}); {advice}") from None
    keys = list(read_shapes(upscaler.file))
    wrapper = next((prefix for prefix in WRAPPERS if any(key.startswith(prefix) for key in keys)), "")
    tensors = read_tensors(upscaler.file, [key for key in keys if key.startswith(wrapper)])
    try:
        model = spandrel.ModelLoader().load_from_state_dict(
            {key.removeprefix(wrapper): t for key, t in tensors.items()}
        )
    except spandrel.UnsupportedModelError:
        raise wrong_kind(upscaler.file, "an upscaling model") from None
    if not isinstance(model, spandrel.ImageModelDescriptor):
        raise ModelError(f"{upscaler.file.path.name} is an inpainting model, not an upscaler")
    return model.eval(), model.model.to(target, memory_format=torch.channels_last)
