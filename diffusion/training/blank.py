"""An untrained model of SD 1.x's architecture, at any size."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from diffusers import UNet2DConditionModel
from torch import Tensor
from transformers import CLIPTextConfig, CLIPTextModel

from latentloom.diffusion.configs import CLIP_HEAD_WIDTH
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.training.results import kept
from latentloom.diffusion.training.values import Losses
from latentloom.diffusion.values import Clip, Model, Network, Training

# Each block starts as the identity, and each word as the same unknown one.
ZERO_AT_FIRST = (".conv2.", ".proj_out.", "conv_out.", ".token_embedding.")


def blank(
    widths: Sequence[int], layers: int, plain_levels: int, text_width: int, text_layers: int, seed: int, folder: Path
) -> tuple[Model, Clip]:
    """The first `plain_levels` have no attention."""
    downs = ["DownBlock2D" if level < plain_levels else "CrossAttnDownBlock2D" for level in range(len(widths))]
    unet = {
        "in_channels": 4,
        "block_out_channels": list(widths),
        "layers_per_block": layers,
        "down_block_types": downs,
        "up_block_types": [kind.replace("Down", "Up") for kind in reversed(downs)],
        "cross_attention_dim": text_width,
    } | SD1.settings({})
    clip = {
        "hidden_size": text_width,
        "intermediate_size": 4 * text_width,
        "num_hidden_layers": text_layers,
        "num_attention_heads": max(1, text_width // CLIP_HEAD_WIDTH),
        "is_projected": False,
    }

    def initialised() -> tuple[dict[str, Tensor], Losses]:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            modules = {"unet": UNet2DConditionModel(**unet), "clip": CLIPTextModel(CLIPTextConfig(**clip))}
        return {
            name: torch.zeros_like(one) if any(part in name for part in ZERO_AT_FIRST) else one.detach()
            for prefix, module in modules.items()
            for name, one in module.named_parameters(prefix)
        }, Losses(np.zeros(0, np.float32))

    file, _ = kept(folder, "untrained-model", initialised)
    model = Model(SD1.name, Network("unet", file, "unet.", "diffusers", json.dumps(unet)), Training())
    return model, Clip(SD1.name, (Network("clip", file, "clip.", "diffusers", json.dumps(clip), role="clip_l"),))
