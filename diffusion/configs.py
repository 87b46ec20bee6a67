"""A network's architecture, worked out from the shapes of its weights under their original names."""

from typing import Any

from latentloom.diffusion.header import Shapes, count, under

Config = dict[str, Any]
CLIP_HEAD_WIDTH = 64
FOLDING_VAE = "AutoencoderKLFlux2"


def unet_config(shapes: Shapes) -> Config:
    config = _encoder_config(shapes)
    ups = [kind.replace("Down", "Up") for kind in reversed(config["down_block_types"])]
    return config | {"out_channels": shapes["out.2.weight"][0], "up_block_types": ups}


def controlnet_config(shapes: Shapes) -> Config:
    hint_widths = [shapes[f"input_hint_block.{index}.weight"][0] for index in (0, 4, 8, 12)]
    hint = {"conditioning_channels": shapes["input_hint_block.0.weight"][1]}
    return _encoder_config(shapes) | hint | {"conditioning_embedding_out_channels": hint_widths}


def _encoder_config(shapes: Shapes) -> Config:
    blocks = count(shapes, "input_blocks.")
    levels = 1 + sum(f"input_blocks.{block}.0.op.weight" in shapes for block in range(blocks))
    firsts = [f"input_blocks.{block}." for block in range(1, blocks, max(1, blocks // levels))]
    depths = [count(shapes, f"{first}1.transformer_blocks.") for first in firsts]
    config = {
        "in_channels": shapes["input_blocks.0.0.weight"][1],
        "block_out_channels": [shapes[f"{first}0.out_layers.3.weight"][0] for first in firsts],
        "layers_per_block": blocks // levels - 1,
        "down_block_types": ["CrossAttnDownBlock2D" if depth else "DownBlock2D" for depth in depths],
        "transformer_layers_per_block": [*depths[:-1], count(shapes, "middle_block.1.transformer_blocks.")],
        "cross_attention_dim": shapes["middle_block.1.transformer_blocks.0.attn2.to_k.weight"][1],
        "use_linear_projection": len(shapes["middle_block.1.proj_in.weight"]) == 2,
    }
    if "label_emb.0.0.weight" in shapes:
        config["projection_class_embeddings_input_dim"] = shapes["label_emb.0.0.weight"][1]
    return config


def adapter_config(shapes: Shapes) -> Config:
    """A T2I-Adapter first folds each 8×8 pixels, or for SDXL each 16×16, into the channels."""
    is_light = "conv_in.weight" not in shapes
    folded = shapes["body.0.in_conv.weight" if is_light else "conv_in.weight"][1]
    factor = 16 if folded % 256 == 0 else 8
    if is_light:
        channels, blocks = [shapes[f"body.{i}.out_conv.weight"][0] for i in range(3)], count(shapes, "body.0.body.")
    else:
        channels, blocks = [shapes[f"body.{2 * i}.block1.weight"][0] for i in range(4)], 2
    return {
        "adapter_type": "light_adapter" if is_light else "full_adapter_xl" if factor == 16 else "full_adapter",
        "in_channels": folded // factor**2,
        "downscale_factor": factor,
        "channels": channels,
        "num_res_blocks": blocks,
    }


def vae_config(shapes: Shapes) -> Config:
    levels = count(shapes, "encoder.down.")
    return {
        "latent_channels": shapes["decoder.conv_in.weight"][1],
        "block_out_channels": [shapes[f"encoder.down.{level}.block.0.conv2.weight"][0] for level in range(levels)],
        "layers_per_block": count(shapes, "encoder.down.0.block."),
        "down_block_types": ["DownEncoderBlock2D"] * levels,
        "up_block_types": ["UpDecoderBlock2D"] * levels,
        "use_quant_conv": any(key.endswith("quant_conv.weight") for key in shapes),
        "use_post_quant_conv": any(key.endswith("post_quant_conv.weight") for key in shapes),
        "_class_name": FOLDING_VAE if "bn.running_mean" in shapes else "AutoencoderKL",
    }


def clip_config(shapes: Shapes, is_open_clip: bool) -> Config:
    if is_open_clip:
        table, layers, mlp = "token_embedding", "transformer.resblocks.", "c_fc"
    else:
        shapes = under(shapes, "text_model.") or shapes
        table, layers, mlp = "embeddings.token_embedding", "encoder.layers.", "fc1"
    vocabulary, width = shapes[f"{table}.weight"]
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": shapes[f"{layers}0.mlp.{mlp}.weight"][0],
        "num_hidden_layers": count(shapes, layers),
        "num_attention_heads": max(1, width // CLIP_HEAD_WIDTH),
    }


def t5_config(shapes: Shapes) -> Config:
    vocabulary, width = shapes.get("encoder.embed_tokens.weight") or shapes["shared.weight"]
    buckets, heads = shapes["encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    return {
        "model_type": "t5",
        "vocab_size": vocabulary,
        "d_model": width,
        "d_kv": shapes["encoder.block.0.layer.0.SelfAttention.q.weight"][0] // heads,
        "d_ff": shapes["encoder.block.0.layer.1.DenseReluDense.wi_0.weight"][0],
        "num_layers": count(shapes, "encoder.block."),
        "num_heads": heads,
        "relative_attention_num_buckets": buckets,
        "feed_forward_proj": "gated-gelu",
    }


def qwen_config(shapes: Shapes) -> Config:
    (vocabulary, width), (head,) = shapes["embed_tokens.weight"], shapes["layers.0.self_attn.q_norm.weight"]
    return {
        "model_type": "qwen3",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": shapes["layers.0.mlp.up_proj.weight"][0],
        "num_hidden_layers": count(shapes, "layers."),
        "num_attention_heads": shapes["layers.0.self_attn.q_proj.weight"][0] // head,
        "num_key_value_heads": shapes["layers.0.self_attn.k_proj.weight"][0] // head,
        "head_dim": head,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1_000_000},
    }
