"""Stable Diffusion 3 and 3.5 (Esser et al. 2024)."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import sdxl
from latentloom.diffusion.families.family import Family, TextEncoder, in_one_file
from latentloom.diffusion.families.transformer import Step, Through, Told, Transformer
from latentloom.diffusion.header import Shapes, count
from latentloom.diffusion.key_names import Rules, within
from latentloom.diffusion.patch_tokens import latent_of
from latentloom.diffusion.values import Training

if TYPE_CHECKING:
    from torch import Tensor

HEAD_WIDTH = 64
PICTURE_LAYERS = {
    "norm1.linear": "adaLN_modulation.1",
    "attn.to_[qkv]": "attn.qkv",
    "attn.to_out.0": "attn.proj",
    "attn.norm_q": "attn.ln_q",
    "attn.norm_k": "attn.ln_k",
    "attn2.to_[qkv]": "attn2.qkv",
    "attn2.to_out.0": "attn2.proj",
    "attn2.norm_q": "attn2.ln_q",
    "attn2.norm_k": "attn2.ln_k",
    "ff.net.0.proj": "mlp.fc1",
    "ff.net.2": "mlp.fc2",
}
TEXT_LAYERS = {
    "norm1_context.linear": "adaLN_modulation.1",
    "attn.add_[qkv]_proj": "attn.qkv",
    "attn.to_add_out": "attn.proj",
    "attn.norm_added_q": "attn.ln_q",
    "attn.norm_added_k": "attn.ln_k",
    "ff_context.net.0.proj": "mlp.fc1",
    "ff_context.net.2": "mlp.fc2",
}
RULES: Rules = {
    r"^pos_embed\.pos_embed": "pos_embed",
    r"^pos_embed\.proj": "x_embedder.proj",
    r"^time_text_embed\.timestep_embedder\.linear_(\d)": lambda m: f"t_embedder.mlp.{2 * int(m[1]) - 2}",
    r"^time_text_embed\.text_embedder\.linear_(\d)": lambda m: f"y_embedder.mlp.{2 * int(m[1]) - 2}",
    r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
    r"^proj_out": "final_layer.linear",
    **within("transformer_blocks.#.", "joint_blocks.#.x_block.", PICTURE_LAYERS),
    **within("transformer_blocks.#.", "joint_blocks.#.context_block.", TEXT_LAYERS),
}
CONTROLNET_CLASS = "SD3ControlNetModel"
CONTROLNET_RULES = within("transformer_blocks.#.", "transformer_blocks.#.", PICTURE_LAYERS)  # in Stability's files

T5 = TextEncoder("t5xxl", in_one_file("t5xxl"), "text_encoder_3", ("lora_te3", "text_encoder_3"), tokenizer="t5.json")
CLIP_L = replace(sdxl.CLIP_L, prefixes=in_one_file("clip_l"), is_pooled=True, width=768)
CLIP_G = replace(sdxl.CLIP_G, prefixes=in_one_file("clip_g"), width=1280)


def config(shapes: Shapes) -> Config:
    width, layers = shapes["x_embedder.proj.weight"][0], count(shapes, "joint_blocks.")
    return {
        "in_channels": shapes["x_embedder.proj.weight"][1],
        "num_layers": layers,
        "attention_head_dim": HEAD_WIDTH,
        "num_attention_heads": width // HEAD_WIDTH,
        "joint_attention_dim": shapes["context_embedder.weight"][1],
        "caption_projection_dim": width,
        "pooled_projection_dim": shapes["y_embedder.mlp.0.weight"][1],
        "pos_embed_max_size": math.isqrt(shapes["pos_embed"][-2]),
        "dual_attention_layers": [i for i in range(layers) if f"joint_blocks.{i}.x_block.attn2.qkv.weight" in shapes],
        "qk_norm": "rms_norm" if "joint_blocks.0.x_block.attn.ln_q.weight" in shapes else None,
    }


def widened(context: Tensor, module: Any) -> Tensor:
    """CLIP's tokens are narrower than T5's, and zeros make up the difference."""
    from torch.nn import functional

    return functional.pad(context, (0, module.config.joint_attention_dim - context.shape[-1]))


def begin(module: Any, told: Told) -> Step:
    if max(told.size) > (most := module.config.pos_embed_max_size):
        raise ValueError(f"this model paints at most {16 * most} pixels a side, not {16 * max(told.size)}")
    text = module.context_embedder(widened(told.context, module))

    def step(x: Tensor, time: Tensor, through: Through) -> Tensor:
        embedding = module.time_text_embed(time, told.pooled)
        blocks = [partial(block, temb=embedding) for block in module.transformer_blocks]
        image = through(blocks, module.pos_embed(x).contiguous(), text)
        return latent_of(module.proj_out(module.norm_out(image, embedding)), told.size, 2, channels_last=True)

    return step


SD3 = Family(
    name="SD3",
    context_width=4096,
    text_encoders=(CLIP_L, CLIP_G, replace(T5, least_tokens=77)),
    takes_any_encoders=True,
    latent_channels=16,
    latent_scale=1.5305,
    latent_shift=0.0609,
    transformer=Transformer(
        "SD3Transformer2DModel",
        ("joint_blocks.0.context_block.attn.qkv.weight", "x_embedder.proj.weight", "final_layer.linear.weight"),
        RULES,
        config,
        lambda config: Training("flow", shift=3.0),
        begin,
    ),
)
