"""FLUX.1: dev and schnell; Fill, Canny and Depth, which take more channels; and Kontext, which takes more tokens."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import sd3
from latentloom.diffusion.families.family import Family
from latentloom.diffusion.families.transformer import Step, Through, Told, Transformer
from latentloom.diffusion.header import Shapes, count
from latentloom.diffusion.key_names import Rules, within
from latentloom.diffusion.patch_tokens import latent_of, positions, tokens_of
from latentloom.diffusion.values import Array, Training

if TYPE_CHECKING:
    from torch import Tensor

# A timestep's embedding, and the blocks with their shares of it.
Timed: TypeAlias = "tuple[Tensor, Sequence[Callable[..., tuple[Tensor, Tensor]]]]"

HEAD_WIDTH = 128
EMBEDDERS = {"timestep": "time_in", "text": "vector_in", "guidance": "guidance_in"}
DOUBLE_LAYERS = {
    "norm1.linear": "img_mod.lin",
    "norm1_context.linear": "txt_mod.lin",
    "attn.to_[qkv]": "img_attn.qkv",
    "attn.add_[qkv]_proj": "txt_attn.qkv",
    "attn.to_out.0": "img_attn.proj",
    "attn.to_add_out": "txt_attn.proj",
    "attn.norm_q.weight": "img_attn.norm.query_norm.scale",
    "attn.norm_k.weight": "img_attn.norm.key_norm.scale",
    "attn.norm_added_q.weight": "txt_attn.norm.query_norm.scale",
    "attn.norm_added_k.weight": "txt_attn.norm.key_norm.scale",
    "ff.(?:net.0.proj|linear_in)": "img_mlp.0",
    "ff.(?:net.2|linear_out)": "img_mlp.2",
    "ff_context.(?:net.0.proj|linear_in)": "txt_mlp.0",
    "ff_context.(?:net.2|linear_out)": "txt_mlp.2",
}
SINGLE_LAYERS = {
    "norm.linear": "modulation.lin",
    "(?:attn.to_[qkv]|proj_mlp|attn.to_qkv_mlp_proj)": "linear1",
    "(?:proj_out|attn.to_out)": "linear2",
    "attn.norm_q.weight": "norm.query_norm.scale",
    "attn.norm_k.weight": "norm.key_norm.scale",
}
RULES: Rules = {  # for FLUX.2 as well
    r"^x_embedder": "img_in",
    r"^context_embedder": "txt_in",
    r"^time_\w+_embed\.(timestep|text|guidance)_embedder\.linear_(\d)": lambda m: (
        f"{EMBEDDERS[m[1]]}.{'in' if m[2] == '1' else 'out'}_layer"
    ),
    r"^(\w+_stream_modulation\w*)\.linear": r"\1.lin",
    r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
    r"^proj_out": "final_layer.linear",
    **within("transformer_blocks.#.", "double_blocks.#.", DOUBLE_LAYERS),
    **within("single_transformer_blocks.#.", "single_blocks.#.", SINGLE_LAYERS),
}


def blocks_config(shapes: Shapes) -> Config:
    width, channels = shapes["img_in.weight"]
    return {
        "in_channels": channels,
        "out_channels": shapes["final_layer.linear.weight"][0],
        "num_layers": count(shapes, "double_blocks."),
        "num_single_layers": count(shapes, "single_blocks."),
        "num_attention_heads": width // HEAD_WIDTH,
        "joint_attention_dim": shapes["txt_in.weight"][1],
        "guidance_embeds": "guidance_in.in_layer.weight" in shapes,
    }


def shifted_by(exponent: float) -> Training:
    return Training("flow", shift=math.exp(exponent), flow_levels=10_000)


def _beside_each_other(pictures: Sequence[Tensor]) -> Iterator[Array]:
    """Kontext knows one picture. As in ComfyUI, each further one goes below or right of those, whichever is squarer."""
    bottom = right = 0
    for picture in pictures:
        rows, columns = (side // 2 for side in picture.shape[2:])
        top, left = (0, right) if bottom + rows > right + columns else (bottom, 0)
        bottom, right = max(bottom, top + rows), max(right, left + columns)
        yield positions(1, range(top, top + rows), range(left, left + columns))


def stepping(
    module: Any, told: Told, patch: int, places: Array, base: float, at_time: Callable[[Tensor], Timed]
) -> Step:
    """For both generations. `places` has the text's tokens, the latent's and then the pictures'."""
    import torch

    from latentloom.diffusion.attention import rotations

    text = module.context_embedder(told.context)
    pictures = [module.x_embedder(tokens_of(picture, patch)) for picture in told.pictures]
    turns = rotations(places, module.config.axes_dims_rope, base, text.device)

    def step(x: Tensor, time: Tensor, through: Through) -> Tensor:
        embedding, blocks = at_time(time)
        image = torch.cat([module.x_embedder(tokens_of(x, patch)), *pictures], 1)
        image = through([partial(block, image_rotary_emb=turns) for block in blocks], image, text)
        tokens = module.proj_out(module.norm_out(image[:, : math.prod(told.size)], embedding))
        return latent_of(tokens, told.size, patch)

    return step


def begin(module: Any, told: Told) -> Step:
    guidance = [1000 * told.guidance] if module.config.guidance_embeds else []
    blocks = (*module.transformer_blocks, *module.single_transformer_blocks)

    def at_time(time: Tensor) -> Timed:
        embedding = module.time_text_embed(time, *guidance, told.pooled)
        return embedding, [partial(block, temb=embedding) for block in blocks]

    grids = [positions(0, *map(range, told.size)), *_beside_each_other(told.pictures)]
    return stepping(module, told, 2, np.concatenate([np.zeros((told.context.shape[1], 3)), *grids]), 10_000, at_time)


FLUX = Family(
    name="FLUX.1",
    context_width=4096,
    text_encoders=(
        replace(sd3.CLIP_L, gives_context=False),
        replace(
            sd3.T5, folder="text_encoder_2", lora_prefixes=("lora_te2", "lora_te3", "text_encoder_2"), least_tokens=256
        ),
    ),
    latent_channels=16,
    latent_scale=0.3611,
    latent_shift=0.1159,
    transformer=Transformer(
        "FluxTransformer2DModel",
        ("single_blocks.0.modulation.lin.weight", "vector_in.in_layer.weight", "img_in.weight"),
        RULES,
        lambda shapes: blocks_config(shapes) | {"pooled_projection_dim": shapes["vector_in.in_layer.weight"][1]},
        lambda config: shifted_by(1.15) if config.get("guidance_embeds") else Training("flow"),
        begin,
        takes_pictures=True,
    ),
)
