"""Which key in a file holds which parameter of a module. The only caller of diffusers' private converters."""

import json
import re

import torch
from diffusers.loaders.single_file_utils import convert_ldm_unet_checkpoint, convert_ldm_vae_checkpoint
from latentloom.diffusion.header import read_shapes, under
from latentloom.diffusion.values import Network

# Left in files by training or by older libraries; no part of the computation.
LEFTOVERS = re.compile(r"(^|\.)(position_ids$|logit_scale$|text_projection|loss\.|model_ema\.)")
OLD_VAE_NAMES = {".query.": ".to_q.", ".key.": ".to_k.", ".value.": ".to_v.", ".proj_attn.": ".to_out.0."}


def parameter_names(network: Network) -> dict[str, str]:
    """The module's name for each of the network's keys. A key that has none keeps its own, for the loader to refuse."""
    keys = [key for key in under(read_shapes(network.file), network.prefix) if not LEFTOVERS.search(key)]
    if network.kind == "clip":
        names = {key: key.removeprefix("text_model.") for key in keys}
    elif network.naming == "diffusers":
        names = {key: re.sub(r"\.\w+\.(?=\w+$)", lambda part: OLD_VAE_NAMES.get(part[0], part[0]), key) for key in keys}
    else:
        # The converters only move values about, so feeding them each key's index shows where it goes.
        convert = convert_ldm_unet_checkpoint if network.kind == "unet" else convert_ldm_vae_checkpoint
        indices = {network.prefix + key: torch.tensor(index) for index, key in enumerate(keys)}
        moved = convert(indices, json.loads(network.config))
        names = {keys[int(index)]: name for name, index in moved.items() if index is not None}
    return {network.prefix + key: names.get(key, key) for key in keys}
