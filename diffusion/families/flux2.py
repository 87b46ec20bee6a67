"""FLUX.2 klein. Its VAE folds each 2×2 of its latent into 128 channels, and standardises those."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import flux, z_image
from latentloom.diffusion.families.family import Family
from latentloom.diffusion.families.transformer import Step, Told, Transformer
from latentloom.diffusion.patch_tokens import positions
from latentloom.diffusion.values import ModelError, Training

if TYPE_CHECKING:
    from torch import Tensor

TIME_BETWEEN_PICTURES = 10
QWEN = replace(
    z_image.QWEN, template=z_image.QWEN.template + "<think>\n\n</think>\n\n", depths=(9, 18, 27), least_tokens=512
)


def training(config: Config) -> Training:
    if config.get("guidance_embeds", True):
        raise ModelError("this is FLUX.2 dev, whose Mistral text encoder cannot be run; FLUX.2 klein can")
    return flux.shifted_by(2.02)


def begin(module: Any, told: Told) -> Step:
    def at_time(time: Tensor) -> flux.Timed:
        timing = module.time_guidance_embed
        embedding = timing.timestep_embedder(timing.time_proj(time).to(told.context.dtype))
        double = {
            "temb_mod_img": module.double_stream_modulation_img(embedding),
            "temb_mod_txt": module.double_stream_modulation_txt(embedding),
        }
        single = {"temb_mod": module.single_stream_modulation(embedding), "split_hidden_states": True}
        blocks = [partial(block, **double) for block in module.transformer_blocks]
        return embedding, blocks + [partial(block, **single) for block in module.single_transformer_blocks]

    sizes = (told.size, *(picture.shape[2:] for picture in told.pictures))
    grids = (positions(TIME_BETWEEN_PICTURES * n, *map(range, size), 0) for n, size in enumerate(sizes))
    places = np.concatenate([positions(0, 0, 0, range(told.context.shape[1])), *grids])
    return flux.stepping(module, told, 1, places, module.config.rope_theta, at_time)


FLUX2 = Family(
    name="FLUX.2",
    context_width=7680,
    text_encoders=(QWEN,),
    latent_channels=128,
    latent_factor=16,
    latent_scale=1,
    transformer=Transformer(
        "Flux2Transformer2DModel",
        ("double_stream_modulation_img.lin.weight", "img_in.weight"),
        flux.RULES,
        flux.blocks_config,
        training,
        begin,
        patch=1,
        takes_pictures=True,
    ),
)
