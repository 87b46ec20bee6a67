"""A network's module without weights, and where each of its parameters lies in its file."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import torch
from diffusers import AutoencoderKL, ControlNetModel, T2IAdapter, UNet2DConditionModel
from torch import nn
from transformers import CLIPTextConfig, CLIPTextModel

from latentloom.diffusion.header import read_shapes, under
from latentloom.diffusion.key_names import Source, original_sources, sources_in
from latentloom.diffusion.values import ModelError, Network

CLASSES = {"unet": UNet2DConditionModel, "vae": AutoencoderKL, "controlnet": ControlNetModel, "adapter": T2IAdapter}
# Left in files by training or by older libraries; no part of the computation.
LEFTOVERS = re.compile(r"(^|\.)(position_ids$|logit_scale$|attn_mask$|text_projection|loss\.|model_ema\.|difference$)")


@dataclass(frozen=True)
class Layout:
    kind: str
    skeleton: nn.Module
    shapes: dict[str, torch.Size]
    sources: dict[str, Source]

    @cached_property
    def ldm_names(self) -> dict[str, str]:
        return {name: source.key for name, source in original_sources(self.kind, "ldm", self.shapes).items()}


class PaddedPooling(nn.Module):
    """A T2I-Adapter's halving as ComfyUI does it: an odd side is padded at its start, where diffusers pads its end."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.avg_pool2d(x, 2, padding=(x.shape[2] % 2, x.shape[3] % 2))


def build(network: Network) -> nn.Module:
    config = json.loads(network.config)
    with torch.device("meta"):
        if network.kind != "clip":
            module = CLASSES[network.kind].from_config(config)
        else:
            module = CLIPTextModel(CLIPTextConfig(**config))
            del module.embeddings.position_ids  # would stay on the meta device; text.py does without it
            if config["is_pooled"]:
                module.text_projection = nn.Linear(config["hidden_size"], config["hidden_size"], bias=False)
    if network.kind == "adapter":
        for block in module.adapter.body:
            block.downsample = block.downsample and PaddedPooling()
    return module.eval().requires_grad_(False)


def layout_of(network: Network) -> Layout:
    """Raises unless every parameter has a tensor of its shape, and every tensor a parameter."""
    return _layout_of(replace(network, patches=()))


@lru_cache(maxsize=16)
def _layout_of(network: Network) -> Layout:
    skeleton, stored = build(network), under(read_shapes(network.file), network.prefix)
    shapes = {name: parameter.shape for name, parameter in skeleton.named_parameters()}
    sources = sources_in(stored, network.kind, network.naming, shapes)

    def fits(name: str, source: Source) -> bool:
        # A 1×1 convolution and a linear layer hold the same numbers.
        got, (rows, *rest) = stored[source.key], shapes[name]
        needed = (rows if source.third is None else 3 * rows, *rest)
        return got[:2] == needed[:2] and math.prod(got) == math.prod(needed)

    used = {source.key for source in sources.values()}
    faults = {
        "lacks": sorted(used - stored.keys()),
        "has no use for": [key for key in stored if key not in used and not LEFTOVERS.search(key)],
        "has the wrong shape in": [s.key for name, s in sources.items() if s.key in stored and not fits(name, s)],
    }
    for fault, keys in faults.items():
        if keys:
            more = f" and {len(keys) - 1} more weights" if len(keys) > 1 else ""
            raise ModelError(f"the {network.kind} in {network.file.path.name} {fault} {keys[0]}{more}")
    return Layout(network.kind, skeleton, shapes, sources)
