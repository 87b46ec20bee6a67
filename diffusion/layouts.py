"""Where each of a network's parameters lies in its file."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import torch
from diffusers.models.normalization import AdaLayerNormContinuous
from torch import nn

from latentloom.diffusion.families import key_rules
from latentloom.diffusion.header import complete, read_shapes, under
from latentloom.diffusion.key_names import Source, found_in, original_keys, renamed, sources_for
from latentloom.diffusion.modules import build
from latentloom.diffusion.values import ModelError, Network

# Left in files by training or older libraries, or the other half of a text encoder's model: never computed with.
LEFTOVERS = re.compile(
    r"(^|\.)(position_ids$|logit_scale$|attn_mask$|text_projection|loss\.|model_ema\.|difference$"
    r"|num_batches_tracked$|(en|de)coder\.embed_tokens\.|control_type$)|^norm_final\."
    r"|^(vision_model|visual_projection|lm_head|decoder\.(block|final_layer_norm))\."
)


@dataclass(frozen=True, eq=False)
class Layout:
    network: Network
    skeleton: nn.Module

    @cached_property
    def shapes(self) -> dict[str, torch.Size]:
        return {name: parameter.shape for name, parameter in self.skeleton.named_parameters()}

    @cached_property
    def linear_layers(self) -> list[str]:
        return [name for name, layer in self.skeleton.named_modules() if isinstance(layer, nn.Linear)]

    @cached_property
    def sources(self) -> dict[str, Source]:
        """In the network's own file."""
        network, plain = self.network, {name: Source(name) for name in self.shapes}
        is_plain = network.naming == "diffusers" and network.kind != "clip"
        keys = under(read_shapes(network.file), network.prefix)
        return found_in(keys, plain if is_plain else self.sources_named(network.naming))

    @cached_property
    def originals(self) -> dict[str, Source]:
        """In the makers' single files, by whose names LoRAs and merges go too."""
        return self.sources_named("ldm")

    @cached_property
    def ldm_names(self) -> dict[str, str]:
        return {name: source.key for name, source in self.originals.items()}

    def sources_named(self, naming: str) -> dict[str, Source]:
        if self.network.kind != "transformer":
            return sources_for(original_keys(self.network.kind, naming, self.shapes), self.shapes)
        rules = key_rules(json.loads(self.network.config)["_class_name"])
        keys = {name: renamed(name, rules) for name in self.shapes}
        # These have their scale before their shift, and the makers' own layers after it.
        norms = [name for name, layer in self.skeleton.named_modules() if isinstance(layer, AdaLayerNormContinuous)]
        swapped = {f"{norm}.linear.{part}" for norm in norms for part in ("weight", "bias")}
        return sources_for(keys, self.shapes, {name for name in swapped if keys.get(name) != name})


def layout_of(network: Network) -> Layout:
    """Raises unless every parameter has a tensor of its shape, and every tensor a parameter."""
    return _layout_of(replace(network, patches=()))


@lru_cache(maxsize=16)
def _layout_of(network: Network) -> Layout:
    with complete(network.file):
        layout, stored = Layout(network, build(network)), under(read_shapes(network.file), network.prefix)

    def fits(name: str, source: Source) -> bool:
        # A 1×1 convolution and a linear layer hold the same numbers.
        got, needed = stored[source.key], source.whole(layout.shapes[name])
        return [side for side in got if side != 1] == [side for side in needed if side != 1]

    sources = layout.sources
    used = {source.key for source in sources.values()}
    faults = {
        "lacks": sorted(used - stored.keys()),
        "has no use for": [key for key in stored if key not in used and not LEFTOVERS.search(key)],
        "has the wrong shape in": [s.key for name, s in sources.items() if s.key in stored and not fits(name, s)],
    }
    for fault, keys in faults.items():
        if keys:
            more = f" and {len(keys) - 1} more weights" if len(keys) > 1 else ""
            kind = "language model" if network.kind == "language" else network.kind
            raise ModelError(f"the {kind} in {network.file.path.name} {fault} {keys[0]}{more}")
    return layout
