"""From a ControlNet or T2I-Adapter file to its description."""

import json

from latentloom.diffusion import configs
from latentloom.diffusion.families import family_of
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.families.sdxl import SDXL
from latentloom.diffusion.header import complete, read_shapes, under, wrong_kind
from latentloom.diffusion.key_names import ldm_unet_names, tencent_adapter_names
from latentloom.diffusion.values import ControlNet, ModelError, Network, WeightsFile


def describe(file: WeightsFile) -> ControlNet:
    shapes = read_shapes(file)
    if "lora_controlnet" in shapes or "task_embedding" in shapes:
        raise ModelError(f"{file.path.name} is a Control-LoRA or a union ControlNet, which cannot be run")
    with complete(file):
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
