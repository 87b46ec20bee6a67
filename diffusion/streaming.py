"""Running a network that is larger than its room, by bringing some of its layers in for each call."""

from functools import partial

import torch
from torch import nn

from latentloom.diffusion import networks
from latentloom.diffusion.compact import CompactLinear, StreamedLinear
from latentloom.diffusion.layouts import layout_of
from latentloom.diffusion.values import Network


def excess(network: Network, sizes: dict[str, int], room: int) -> tuple[str, ...]:
    """The layers to leave out, from the last block back, so that the rest and one visitor fit."""
    over, layers = sum(sizes.values()) - room, []
    if over <= 0 or not network.is_large:
        return ()
    over += max(sizes[f"{layer}.weight"] for layer in layout_of(network).linear_layers)
    for layer in reversed(layout_of(network).linear_layers):
        if over > 0:
            over -= sizes[f"{layer}.weight"]
            layers.append(layer)
    return tuple(layers)


def attach(module: nn.Module, network: Network, layers: tuple[str, ...], dtype: torch.dtype, from_file: bool) -> None:
    """They wait in the host's memory; or, where that is the very memory that is short, in their file."""

    def read(layer: str) -> CompactLinear:
        with networks.weights_of(network) as weights:
            return weights.compact(layer, dtype)

    for layer in layers:
        module.set_submodule(layer, StreamedLinear(partial(read, layer) if from_file else partial(_same, read(layer))))


def _same(layer: CompactLinear) -> CompactLinear:
    return layer
