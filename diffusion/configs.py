"""A network's architecture, worked out from the shapes of its weights under their original (LDM) names."""

from typing import Any

from latentloom.diffusion.header import Shapes, count, under

Config = dict[str, Any]
CLIP_HEAD_WIDTH = 64


def unet_config(shapes: Shapes) -> Config:
    """Everything but the number of attention heads, which leaves no trace in the shapes."""
    blocks = count(shapes, "input_blocks.")
    levels = 1 + sum(f"input_blocks.{block}.0.op.weight" in shapes for block in range(blocks))
    firsts = [f"input_blocks.{block}." for block in range(1, blocks, blocks // levels)]
    depths = [count(shapes, f"{first}1.transformer_blocks.") for first in firsts]
    middle_depth = count(shapes, "middle_block.1.transformer_blocks.")
    return {
        "in_channels": shapes["input_blocks.0.0.weight"][1],
        "out_channels": shapes["out.2.weight"][0],
        "block_out_channels": [shapes[f"{first}0.out_layers.3.weight"][0] for first in firsts],
        "layers_per_block": blocks // levels - 1,
        "down_block_types": ["CrossAttnDownBlock2D" if depth else "DownBlock2D" for depth in depths],
        "up_block_types": ["CrossAttnUpBlock2D" if depth else "UpBlock2D" for depth in reversed(depths)],
        "transformer_layers_per_block": [*depths[:-1], middle_depth],
        "cross_attention_dim": shapes["middle_block.1.transformer_blocks.0.attn2.to_k.weight"][1],
        "use_linear_projection": len(shapes["middle_block.1.proj_in.weight"]) == 2,
    }


def vae_config(shapes: Shapes) -> Config:
    levels = count(shapes, "encoder.down.")
    return {
        "block_out_channels": [shapes[f"encoder.down.{level}.block.0.conv2.weight"][0] for level in range(levels)],
        "layers_per_block": count(shapes, "encoder.down.0.block."),
        "down_block_types": ["DownEncoderBlock2D"] * levels,
        "up_block_types": ["UpDecoderBlock2D"] * levels,
        "latent_channels": shapes["decoder.conv_in.weight"][1],
    }


def clip_config(shapes: Shapes) -> Config:
    shapes = under(shapes, "text_model.") or shapes
    vocabulary, width = shapes["embeddings.token_embedding.weight"]
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": shapes["encoder.layers.0.mlp.fc1.weight"][0],
        "num_hidden_layers": count(shapes, "encoder.layers."),
        "num_attention_heads": max(1, width // CLIP_HEAD_WIDTH),
    }
