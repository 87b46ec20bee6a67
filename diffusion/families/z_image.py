"""Z-Image and Z-Image Turbo: FLUX.1's latents, and one stream of blocks for the picture and the text."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families.family import TextEncoder, in_one_file
from latentloom.diffusion.families.flux import FLUX, HEAD_WIDTH
from latentloom.diffusion.families.transformer import Step, Through, Told, Transformer
from latentloom.diffusion.header import Shapes, count
from latentloom.diffusion.key_names import Rules
from latentloom.diffusion.patch_tokens import latent_of, positions, tokens_of
from latentloom.diffusion.values import Training

if TYPE_CHECKING:
    from torch import Tensor

MULTIPLE = 32  # learnt tokens fill up the text and the picture to this
RULES: Rules = {
    r"^all_(x_embedder|final_layer)\.2-1": r"\1",
    r"\.to_[qkv]\.": ".qkv.",
    r"\.to_out\.0": ".out",
    r"\.norm_([qk])\.": r".\1_norm.",
}
QWEN = TextEncoder(
    "qwen3",
    in_one_file("qwen3_4b", "qwen3_8b"),
    "text_encoder",
    ("lora_te", "lora_te_model", "text_encoder", "text_encoder_model"),
    tokenizer="qwen3.json",
    template="<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
    depths=(-2,),
)


def config(shapes: Shapes) -> Config:
    width, taken = shapes["x_embedder.weight"]
    return {
        "in_channels": taken // 4,
        "dim": width,
        "n_layers": count(shapes, "layers."),
        "n_refiner_layers": count(shapes, "noise_refiner."),
        "n_heads": width // HEAD_WIDTH,
        "n_kv_heads": width // HEAD_WIDTH,
        "cap_feat_dim": shapes["cap_embedder.1.weight"][1],
    }


def begin(module: Any, told: Told) -> Step:
    import torch

    from latentloom.diffusion.attention import rotations

    def filled(tokens: Tensor, filler: Tensor) -> Tensor:
        return torch.cat([tokens, filler.expand(len(tokens), -tokens.shape[1] % MULTIPLE, -1)], 1)

    text, area = filled(module.cap_embedder(told.context), module.cap_pad_token), math.prod(told.size)
    words = text.shape[1]
    places = (
        positions(words + 1, *map(range, told.size)),
        np.zeros((-area % MULTIPLE, 3)),
        positions(range(1, words + 1), 0, 0),
    )
    turns = rotations(np.concatenate(places), module.config.axes_dims, module.config.rope_theta, text.device)
    for block in module.context_refiner:  # these know nothing of the step
        text = block(text, None, turns[-words:])

    def step(x: Tensor, time: Tensor, through: Through) -> Tensor:
        timing = module.t_embedder
        # Its time runs the other way, and so does its velocity.
        waves = timing.timestep_embedding((1 - time / 1000) * module.config.t_scale, timing.frequency_embedding_size)
        embedding = timing.mlp(waves.to(x.dtype))

        def alone(block: Any, image: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
            return text, block(image, None, turns[:-words], embedding)

        def together(block: Any, image: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
            both = block(torch.cat([image, text], 1), None, turns, embedding)
            return both[:, -words:], both[:, :-words]

        blocks = [partial(alone, one) for one in module.noise_refiner] + [
            partial(together, one) for one in module.layers
        ]
        image = filled(module.all_x_embedder["2-1"](tokens_of(x, 2, channels_last=True)), module.x_pad_token)
        tokens = module.all_final_layer["2-1"](through(blocks, image, text)[:, :area], embedding)
        return -latent_of(tokens, told.size, 2, channels_last=True)

    return step


Z_IMAGE = replace(
    FLUX,
    name="Z-Image",
    context_width=2560,
    text_encoders=(QWEN,),
    transformer=Transformer(
        "ZImageTransformer2DModel",
        ("cap_pad_token", "x_embedder.weight", "layers.0.attention.qkv.weight"),
        RULES,
        config,
        lambda config: Training("flow", shift=3.0),
        begin,
        context_key="cap_feat_dim",
    ),
)
