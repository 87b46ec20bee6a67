"""FLUX.2 klein. Its VAE folds each 2×2 of its latent into 128 channels, and standardises those."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import flux, z_image
from latentloom.diffusion.families.family import Family
from latentloom.diffusion.families.transformer import Step, Through, Told, Transformer
from latentloom.diffusion.patch_tokens import latent_of, positions, tokens_of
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
    import torch

    from latentloom.diffusion.attention import rotations

    text, pictures = module.context_embedder(told.context), [module.x_embedder(tokens_of(p, 1)) for p in told.pictures]
    sizes = (told.size, *(picture.shape[2:] for picture in told.pictures))
    grids = (positions(TIME_BETWEEN_PICTURES * n, *map(range, size), 0) for n, size in enumerate(sizes))
    places = np.concatenate([positions(0, 0, 0, range(text.shape[1])), *grids])
    turns = rotations(places, module.config.axes_dims_rope, module.config.rope_theta, text.device)

    def step(x: Tensor, time: Tensor, through: Through) -> Tensor:
        timing = module.time_guidance_embed
        embedding = timing.timestep_embedder(timing.time_proj(time).to(x.dtype))
        double = {
            "temb_mod_img": module.double_stream_modulation_img(embedding),
            "temb_mod_txt": module.double_stream_modulation_txt(embedding),
        }
        single = {"temb_mod": module.single_stream_modulation(embedding), "split_hidden_states": True}
        blocks = [partial(block, **double, image_rotary_emb=turns) for block in module.transformer_blocks]
        blocks += [partial(block, **single, image_rotary_emb=turns) for block in module.single_transformer_blocks]
        image = through(blocks, torch.cat([module.x_embedder(tokens_of(x, 1)), *pictures], 1), text)
        return latent_of(module.proj_out(module.norm_out(image[:, : math.prod(told.size)], embedding)), told.size, 1)

    return step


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
