"""The one owner of loaded modules: it turns descriptions into modules on a device, within a budget of bytes."""

import math
from collections import OrderedDict

import torch
from latentloom.diffusion import networks, tuning
from latentloom.diffusion.device import Device
from latentloom.diffusion.header import read_shapes, under
from latentloom.diffusion.values import Network
from torch import nn

SHARE_OF_MEMORY = 0.6


class Residency:
    def __init__(self, device: Device, budget: int | None = None) -> None:
        self.device = device
        self.budget = int(device.memory * SHARE_OF_MEMORY) if budget is None else budget
        self._loaded: OrderedDict[Network, tuple[nn.Module, int]] = OrderedDict()

    @property
    def used(self) -> int:
        return sum(size for _, size in self._loaded.values())

    def module(self, network: Network) -> nn.Module:
        """Others leave first to make room. One that exceeds the whole budget is still loaded, alone."""
        if network not in self._loaded:
            dtype = self.device.dtype(network.kind)
            weights = sum(map(math.prod, under(read_shapes(network.file), network.prefix).values()))
            self._shrink_to(self.budget - weights * dtype.itemsize)
            module = tuning.prepare(networks.load(network), self.device.target, dtype)
            size = sum(tensor.numel() * tensor.element_size() for tensor in (*module.parameters(), *module.buffers()))
            self._loaded[network] = (module, size)
        self._loaded.move_to_end(network)
        return self._loaded[network][0]

    def clear(self) -> None:
        self._shrink_to(0)

    def _shrink_to(self, size: int) -> None:
        while self._loaded and self.used > size:
            self._loaded.popitem(last=False)
            if self.device.target.type == "cuda":
                torch.cuda.empty_cache()
