"""From a ControlNet or T2I-Adapter file to its description."""

import json
import math

from latentloom.diffusion import configs
from latentloom.diffusion.families import family_of, sd3
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.families.sdxl import SDXL
from latentloom.diffusion.header import complete, count, read_shapes, under, wrong_kind
from latentloom.diffusion.key_names import ldm_unet_names, renamed, tencent_adapter_names
from latentloom.diffusion.values import ControlNet, ModelError, Network, WeightsFile

# By the control_type in Stability's files: edges were trained at 255 times the range, and depth turned round.
SHADINGS = {1: (127.5, 0.5), 2: (-1.0, 1.0)}


def describe(file: WeightsFile) -> ControlNet:
    shapes = read_shapes(file)
    if "lora_controlnet" in shapes or "task_embedding" in shapes:
        raise ModelError(f"{file.path.name} is a Control-LoRA or a union ControlNet, which cannot be run")
    with complete(file):
        if "pos_embed_input.proj.weight" in shapes:
            return _sd3(file)
        if "controlnet_blocks.0.weight" in shapes:
            raise ModelError(f"{file.path.name} is a ControlNet for FLUX or the like; only SD's and SD3's can be run")
        if any("input_hint_block" in key or "controlnet_cond_embedding" in key for key in shapes):
            return _controlnet(file)
        if any(key.removeprefix("adapter.").startswith("body.0.") for key in shapes):
            return _adapter(file)
    raise wrong_kind(file, "a ControlNet or a T2I-Adapter")


def _controlnet(file: WeightsFile) -> ControlNet:
    prefix = "control_model." if under(read_shapes(file), "control_model.") else ""
    shapes = under(read_shapes(file), prefix)
    is_ldm = "input_hint_block.0.weight" in shapes
    config = configs.controlnet_config(shapes if is_ldm else {n: shapes[o] for o, n in ldm_unet_names(shapes).items()})
    family = family_of(config, file.path.name)
    network = Network(
        "controlnet", file, prefix, "ldm" if is_ldm else "diffusers", json.dumps(config | family.settings(config))
    )
    # Only its name tells the shuffle model apart.
    is_shuffle = file.path.stem.removesuffix("_fp16").endswith("_shuffle")
    return ControlNet(family.name, network, is_shuffle, needs_base="difference" in read_shapes(file))


def _sd3(file: WeightsFile) -> ControlNet:
    """InstantX's have SD3's own blocks, under diffusers' names. Stability's, for SD3.5 Large, read no text."""
    shapes = read_shapes(file)
    (width, channels, *_), reads_text = shapes["pos_embed_input.proj.weight"], "context_embedder.weight" in shapes
    if channels != sd3.SD3.latent_channels:
        raise ModelError(f"{file.path.name} is an inpainting ControlNet, which cannot be run")
    if not reads_text and "transformer_blocks.0.attn.qkv.weight" not in shapes:
        raise ModelError(f"{file.path.name} does not say what it was trained on; use Stability's single file of it")
    config = {
        "num_layers": count(shapes, "transformer_blocks."),
        "num_attention_heads": width // sd3.HEAD_WIDTH,
        "attention_head_dim": sd3.HEAD_WIDTH,
        "pooled_projection_dim": shapes["time_text_embed.text_embedder.linear_1.weight"][1],
        "joint_attention_dim": None,
        "use_pos_embed": "pos_embed.proj.weight" in shapes,
        "pos_embed_type": "sincos" if "pos_embed.pos_embed" in shapes else None,
        "pos_embed_max_size": math.isqrt(shapes.get("pos_embed.pos_embed", (0, 0))[-2]) or None,
        "_class_name": sd3.CONTROLNET_CLASS,
    }
    if reads_text:
        config |= sd3.config({renamed(key, sd3.RULES): shape for key, shape in shapes.items()})
    network = Network("transformer", file, "", "diffusers" if reads_text else "ldm", json.dumps(config))
    return ControlNet(sd3.SD3.name, network, shading=SHADINGS.get(_control_type(file), (1.0, 0.0)))


def _control_type(file: WeightsFile) -> int:
    from latentloom.diffusion.weights import read_tensors

    return sum(round(float(one)) for one in read_tensors(file, {"control_type"} & read_shapes(file).keys()).values())


def _adapter(file: WeightsFile) -> ControlNet:
    shapes = read_shapes(file)
    if any(".resnets." in key for key in shapes):
        names = tencent_adapter_names(shapes, is_light="adapter.conv_in.weight" not in shapes)
        config = configs.adapter_config({new: shapes[old] for old, new in names.items()})
        network = Network("adapter", file, "", "diffusers", json.dumps(config))
    else:
        prefix = "adapter." if under(shapes, "adapter.") else ""
        config = configs.adapter_config(under(shapes, prefix))
        network = Network("adapter", file, prefix, "ldm", json.dumps(config))
    return ControlNet((SDXL if config["downscale_factor"] == 16 else SD1).name, network)
