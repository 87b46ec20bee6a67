"""Building a module from its description, with every weight accounted for."""

import json
import math

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from latentloom.diffusion.header import read_shapes
from latentloom.diffusion.key_names import parameter_names
from latentloom.diffusion.values import ModelError, Network
from latentloom.diffusion.weights import read_tensors
from torch import nn
from transformers import CLIPTextConfig, CLIPTextModel


def load(network: Network) -> nn.Module:
    """The module on the CPU, its weights in the precision that the file has them in."""
    module = _build(network)
    wanted = {name: parameter.shape for name, parameter in module.named_parameters()}
    names = parameter_names(network)
    _check(network, names, wanted)
    tensors = read_tensors(network.file, names)
    module.load_state_dict({name: tensors[key].reshape(wanted[name]) for key, name in names.items()}, assign=True)
    return module


def _build(network: Network) -> nn.Module:
    config = json.loads(network.config)
    with torch.device("meta"):
        if network.kind == "clip":
            module = CLIPTextModel(CLIPTextConfig(**config))
            del module.embeddings.position_ids  # would stay on the meta device; text.py does without it
        else:
            module = (UNet2DConditionModel if network.kind == "unet" else AutoencoderKL).from_config(config)
    return module.eval().requires_grad_(False)


def _check(network: Network, names: dict[str, str], wanted: dict[str, torch.Size]) -> None:
    shapes = read_shapes(network.file)

    def fits(key: str) -> bool:
        # A 1×1 convolution and a linear layer hold the same numbers.
        got, needed = shapes[key], wanted[names[key]]
        return got[:2] == needed[:2] and math.prod(got) == math.prod(needed)

    faults = {
        "lacks": sorted(wanted.keys() - names.values()),
        "has no use for": [key for key, name in names.items() if name not in wanted],
        "has the wrong shape in": [key for key, name in names.items() if name in wanted and not fits(key)],
    }
    for fault, keys in faults.items():
        if keys:
            more = f" and {len(keys) - 1} more weights" if len(keys) > 1 else ""
            raise ModelError(f"the {network.kind} in {network.file.path.name} {fault} {keys[0]}{more}")
