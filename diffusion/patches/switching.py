"""Giving a loaded module other patches, with the very result of loading it with them."""

import copy
from dataclasses import replace

import torch
from torch import nn

from latentloom.diffusion import networks, tuning
from latentloom.diffusion.cpu.widening import WideningLinear
from latentloom.diffusion.layouts import layout_of
from latentloom.diffusion.values import Network


def starting_point(network: Network, dtype: torch.dtype) -> Network:
    """What to load before switching to the network. Layers that widen their weights take LoRAs only that way."""
    widens = dtype == torch.float32 and not network.is_large
    return replace(network, patches=()) if widens and not network.is_merged else network


def switch(module: nn.Module, old: Network, new: Network, target: torch.device, dtype: torch.dtype) -> None:
    """A layer that either set of patches touches takes new factors if it can, and is otherwise made anew."""
    touched = networks.patched_names(old) | networks.patched_names(new)
    with networks.weights_of(new, target) as weights:
        for name in sorted({name.rpartition(".")[0] for name in touched}):
            layer = module.get_submodule(name)
            takes_factors = isinstance(layer, WideningLinear) and networks.has_only_factors(new, name)
            if not (takes_factors and networks.has_only_factors(old, name)):
                plain = copy.deepcopy(layout_of(new).skeleton.get_submodule(name))
                networks.fill(plain, replace(weights, patches=()) if takes_factors else weights, f"{name}.", dtype)
                tuning.renew(module, name, plain, target, dtype)
            if takes_factors and isinstance(layer, WideningLinear):
                layer.patch(weights.factors(name, dtype))
