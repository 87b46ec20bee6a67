"""Stand-ins for SD3, FLUX.1, FLUX.2 and Z-Image: the key names of their makers' files, at any width and depth."""

import numpy as np
import standins
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "a red fox in the snow blurry photo painting of blue bird user assistant"
QWEN_SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]


def linear(name, rows, columns, bias=True):
    return {f"{name}.weight": (rows, columns)} | ({f"{name}.bias": (rows,)} if bias else {})


def under(prefix, tensors):
    return {prefix + key: value for key, value in tensors.items()}


def filled(shapes, salt=""):
    def one(key, shape):
        value = standins.weight(key.replace(".scale", ".weight"), shape, salt)
        # Tables that are added to tokens or to attention's scores are as large as those.
        is_table = key.endswith(("pos_embed", "pad_token", "shared.weight", "embed_tokens.weight", "_bias.weight"))
        return value * np.float16(np.sqrt(np.prod(shape[1:]))) if is_table else value

    return {key: one(key, shape) for key, shape in shapes.items()}


def sd3_block(width, modulations=6, norms=False, attentions=("attn",)):
    shapes = linear("adaLN_modulation.1", modulations * width, width)
    for name in attentions:
        shapes |= linear(f"{name}.qkv", 3 * width, width) | {f"{name}.ln_{x}.weight": (64,) for x in "qk" if norms}
        shapes |= linear(f"{name}.proj", width, width) if modulations > 2 else {}
    mlp = linear("mlp.fc1", 4 * width, width) | linear("mlp.fc2", width, 4 * width)
    return shapes | (mlp if modulations > 2 else {})


def sd3(width=192, depth=3, context=160, pooled=128, is_35=True, dual=1, side=24):
    shapes = {"pos_embed": (1, side**2, width), "x_embedder.proj.weight": (width, 16, 2, 2)}
    shapes |= {"x_embedder.proj.bias": (width,)} | linear("context_embedder", width, context)
    for name, taken in (("t_embedder", 256), ("y_embedder", pooled)):
        shapes |= linear(f"{name}.mlp.0", width, taken) | linear(f"{name}.mlp.2", width, width)
    for n in range(depth):
        picture = sd3_block(width, 9, is_35, ("attn", "attn2")) if n < dual else sd3_block(width, 6, is_35)
        text = sd3_block(width, 6 if n < depth - 1 else 2, is_35)
        shapes |= under(f"joint_blocks.{n}.x_block.", picture) | under(f"joint_blocks.{n}.context_block.", text)
    return shapes | linear("final_layer.linear", 64, width) | linear("final_layer.adaLN_modulation.1", 2 * width, width)


def sd35_controlnet(width=192, depth=2, pooled=128):
    """As Stability publishes them."""
    shapes = {}
    for name in ("pos_embed", "pos_embed_input"):
        shapes |= {f"{name}.proj.weight": (width, 16, 2, 2), f"{name}.proj.bias": (width,)}
    for name, taken in (("time_text_embed.timestep_embedder", 256), ("time_text_embed.text_embedder", pooled)):
        shapes |= linear(f"{name}.linear_1", width, taken) | linear(f"{name}.linear_2", width, width)
    for n in range(depth):
        shapes |= under(f"transformer_blocks.{n}.", sd3_block(width)) | linear(f"controlnet_blocks.{n}", width, width)
    return shapes


def flux(width=256, depths=(2, 2), context=160, pooled=64, channels=64, guidance=True, is_second=False):
    bias, hidden = not is_second, (3 if is_second else 4) * width
    widened = 2 * hidden if is_second else hidden
    norms = {"norm.query_norm.scale": (128,), "norm.key_norm.scale": (128,)}
    shapes = linear("img_in", width, channels, bias) | linear("txt_in", width, context, bias)
    for name, taken in {"time_in": 256, "vector_in": pooled, "guidance_in": 256 * guidance}.items():
        if taken:
            shapes |= linear(f"{name}.in_layer", width, taken, bias) | linear(f"{name}.out_layer", width, width, bias)
    for stream in (f"double_blocks.{n}.{side}" for n in range(depths[0]) for side in ("img", "txt")):
        shapes |= linear(f"{stream}_attn.qkv", 3 * width, width, bias) | under(f"{stream}_attn.", norms)
        shapes |= linear(f"{stream}_attn.proj", width, width, bias)
        shapes |= linear(f"{stream}_mlp.0", widened, width, bias) | linear(f"{stream}_mlp.2", width, hidden, bias)
        name = f"double_stream_modulation_{stream[-3:]}" if is_second else f"{stream}_mod"
        shapes |= linear(f"{name}.lin", 6 * width, width, bias)
    for block in (f"single_blocks.{n}." for n in range(depths[1])):
        shapes |= linear(f"{block}linear1", 3 * width + widened, width, bias) | under(block, norms)
        shapes |= linear(f"{block}linear2", width, width + hidden, bias)
        shapes |= linear(f"{'single_stream_' if is_second else block}modulation.lin", 3 * width, width, bias)
    shapes |= linear("final_layer.linear", 128 if is_second else 64, width, bias)
    return shapes | linear("final_layer.adaLN_modulation.1", 2 * width, width, bias)


def flux2(width=256, depths=(2, 2), context=96):
    return flux(width, depths, context, pooled=0, channels=128, guidance=False, is_second=True)


def z_image(width=384, depth=2, refiners=1, context=32):
    shapes = {"x_pad_token": (1, width), "cap_pad_token": (1, width), "cap_embedder.0.weight": (context,)}
    shapes |= linear("cap_embedder.1", width, context) | linear("x_embedder", width, 64)
    shapes |= linear("t_embedder.mlp.0", 1024, 256) | linear("t_embedder.mlp.2", 256, 1024)
    hidden = width // 3 * 8
    block = {f"{name}_norm{n}.weight": (width,) for name in ("attention", "ffn") for n in (1, 2)}
    block |= {"attention.qkv.weight": (3 * width, width), "attention.out.weight": (width, width)}
    block |= {f"attention.{x}_norm.weight": (128,) for x in "qk"} | {"feed_forward.w2.weight": (width, hidden)}
    block |= {f"feed_forward.w{n}.weight": (hidden, width) for n in (1, 3)}
    timed = block | linear("adaLN_modulation.0", 4 * width, 256)
    for n in range(refiners):
        shapes |= under(f"context_refiner.{n}.", block) | under(f"noise_refiner.{n}.", timed)
    for n in range(depth):
        shapes |= under(f"layers.{n}.", timed)
    return shapes | linear("final_layer.linear", 64, width) | linear("final_layer.adaLN_modulation.1", width, 256)


def clip(depth, width=64, hidden=64, is_projected=False):
    shapes = {"embeddings.token_embedding.weight": (49408, width), "embeddings.position_embedding.weight": (77, width)}
    norms = ["final_layer_norm"]
    for block in (f"encoder.layers.{n}." for n in range(depth)):
        for name in ("q", "k", "v", "out"):
            shapes |= linear(f"{block}self_attn.{name}_proj", width, width)
        shapes |= linear(f"{block}mlp.fc1", hidden, width) | linear(f"{block}mlp.fc2", width, hidden)
        norms += [f"{block}layer_norm1", f"{block}layer_norm2"]
    shapes |= {f"{norm}.{part}": (width,) for norm in norms for part in ("weight", "bias")}
    return under("text_model.", shapes) | ({"text_projection.weight": (width, width)} if is_projected else {})


def t5(width=160, hidden=64, heads=2, head=16, vocabulary=64):
    shapes = {"shared.weight": (vocabulary, width), "encoder.final_layer_norm.weight": (width,)}
    shapes["encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"] = (32, heads)
    for block in (f"encoder.block.{n}.layer." for n in range(2)):
        shapes |= {f"{block}0.SelfAttention.{x}.weight": (heads * head, width) for x in "qkv"}
        shapes |= {f"{block}0.SelfAttention.o.weight": (width, heads * head)}
        shapes |= {f"{block}1.DenseReluDense.wi_{n}.weight": (hidden, width) for n in (0, 1)}
        shapes |= {f"{block}1.DenseReluDense.wo.weight": (width, hidden)}
        shapes |= {f"{block}{n}.layer_norm.weight": (width,) for n in (0, 1)}
    return shapes


def qwen(width=32):
    block = {f"self_attn.{x}_proj.weight": (rows, width) for x, rows in {"q": 64, "k": 32, "v": 32}.items()}
    block |= {
        "self_attn.o_proj.weight": (width, 64),
        "self_attn.q_norm.weight": (16,),
        "self_attn.k_norm.weight": (16,),
    }
    block |= {
        "mlp.gate_proj.weight": (64, width),
        "mlp.up_proj.weight": (64, width),
        "mlp.down_proj.weight": (width, 64),
    }
    block |= {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    layers = {f"layers.{n}.{key}": shape for n in range(28) for key, shape in block.items()}
    return under("model.", layers | {"embed_tokens.weight": (64, width), "norm.weight": (width,)})


def vae(channels=16, is_tiny=True):
    """FLUX.2's has 32 channels and their statistics. The others lack SD's two convolutions round the latent."""
    rows = standins.tiny("vae").items() if is_tiny else standins.full("vae").items()
    sides = {4: channels, 8: 2 * channels}
    shapes = {key: tuple(sides.get(side, side) for side in value.shape) for key, value in rows}
    tensors = filled({key: shape for key, shape in shapes.items() if channels == 32 or "quant_conv" not in key})
    statistics = {
        "bn.running_mean": standins.weight("mean", (128,)),
        "bn.running_var": standins.weight("weight", (128,)),
    }
    return tensors | (statistics if channels == 32 else {})


def lora(shapes, prefix="lora_unet_", parts=("lora_down", "lora_up"), rank=4):
    """One for every matrix, and the change that it makes to each."""
    tensors, changes = {}, {}
    for key, shape in shapes.items():
        if (
            len(shape) == 2
            and key.endswith(".weight")
            and "embed" not in key
            and "shared" not in key
            and "bias" not in key
        ):
            stem = prefix + key.removesuffix(".weight")
            stem = stem.replace(".", "_") if prefix.endswith("_") else stem
            down, up = standins.weight(f"{key} down", (rank, shape[1])), standins.weight(f"{key} up", (shape[0], rank))
            tensors |= {f"{stem}.{parts[0]}.weight": down, f"{stem}.{parts[1]}.weight": up}
            tensors[f"{stem}.alpha"] = np.array(1.0, np.float32)
            changes[key] = up.astype(np.float32) @ down.astype(np.float32) / rank
    return tensors, changes


def in_fp8(tensors, scale=None):
    """All of them; or given the name of a scale, the matrices, each stretched over the type's range."""
    tensors = {key: torch.as_tensor(value) for key, value in tensors.items()}
    if not scale:
        return {key: value.to(torch.float8_e4m3fn) for key, value in tensors.items()}
    for key in [key for key, value in tensors.items() if value.ndim == 2 and key.endswith(".weight")]:
        tensors[key.removesuffix("weight") + scale] = factor = tensors[key].abs().max().float() / 448
        tensors[key] = (tensors[key] / factor).to(torch.float8_e4m3fn)
        if (bias := key.removesuffix("weight") + "bias") in tensors:  # ComfyUI keeps these in fp8 too
            tensors[bias] = tensors[bias].to(torch.float8_e4m3fn)
    return tensors | ({"scaled_fp8": torch.zeros(2, dtype=torch.float8_e4m3fn)} if scale == "scale_weight" else {})


def tokenizer(name):
    specials = ["<pad>", "</s>"] if name == "t5" else QWEN_SPECIALS
    words = [*specials, "<unk>", *WORDS.split()]
    result = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    result.pre_tokenizer = pre_tokenizers.Whitespace()
    result.add_special_tokens(specials)
    if name == "t5":
        result.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return result


TINY = {
    "diffusion_models/sd3": lambda: filled(sd3(is_35=False, dual=0)),
    "diffusion_models/sd35": lambda: filled(sd3()),
    "diffusion_models/dev": lambda: filled(flux()),
    "diffusion_models/schnell": lambda: filled(flux(guidance=False)),
    "diffusion_models/canny": lambda: filled(flux(channels=128)),
    "diffusion_models/fill": lambda: filled(flux(channels=384)),
    "diffusion_models/klein": lambda: filled(flux2()),
    "diffusion_models/z": lambda: filled(z_image()),
    "text_encoders/clip_l": lambda: filled(clip(3)),
    "text_encoders/clip_g": lambda: filled(clip(25, is_projected=True), "g"),
    "text_encoders/t5": lambda: filled(t5()),
    "text_encoders/qwen": lambda: filled(qwen()),
    "vae/ae": vae,
    "vae/ae2": lambda: vae(32),
}


def write_tiny(folder):
    for name, build in TINY.items():
        standins.write(build(), folder / f"{name}.safetensors")
    (folder / "tokenizers").mkdir()
    for name in ("t5", "qwen3"):
        tokenizer(name).save(str(folder / "tokenizers" / f"{name}.json"))
