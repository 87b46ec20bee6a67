"""The one owner of loaded modules: it turns descriptions into modules on a device, within a budget of bytes."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from latentloom.diffusion import networks, streaming, tuning
from latentloom.diffusion.cpu import copies
from latentloom.diffusion.device import Device
from latentloom.diffusion.patches import switching
from latentloom.diffusion.values import Network

SHARE_OF_MEMORY = 0.6
SHARE_WITH_WORK = 0.85  # for the weights and the largest activations together
SHARE_FOR_COPIES = 0.5  # of what a UNet leaves of the budget; the rest is for the networks that run with it


class Resident(NamedTuple):
    module: Any
    weights: int  # bytes
    network: Network | None = None  # with the patches that it has now
    streamed: tuple[str, ...] = ()
    copying: Sequence[copies.Copying] = ()

    @property
    def size(self) -> int:
        return self.weights + sum(layer.copy_size for layer in self.copying if layer.copy is not None)


class Residency:
    """One module for each network in a file. Asking for it with other patches changes it in place."""

    def __init__(self, device: Device, budget: int | None = None) -> None:
        self.device = device
        self.budget = int(device.memory * SHARE_OF_MEMORY) if budget is None else budget
        self._loaded: OrderedDict[Hashable, Resident] = OrderedDict()

    @property
    def used(self) -> int:
        return sum(resident.size for resident in self._loaded.values())

    def module(self, network: Network, beside: Sequence[Network] = ()) -> Any:
        """Others leave first to make room, but for those that run `beside` it.

        If it still does not fit, a large network streams some of its layers, and any other is loaded all the same.
        """
        key, dtype = replace(network, patches=()), self.device.dtype(network.kind)
        # Taken out while it changes, so that an error halfway leaves no half-patched module behind.
        resident = self._loaded.pop(key, None)
        room = self.budget - sum(self._loaded[other].size for other in beside if other in self._loaded)
        sizes = networks.sizes(network, dtype)
        streamed = streaming.excess(network, sizes, room)
        if resident and not self._can_become(resident, network, streamed):
            resident = None
        if resident is None:
            self._shrink_to(self.budget - min(room, sum(sizes.values())))
            resident = self._resident(self._load(network, streamed), network, streamed)
        elif resident.network and resident.network != network:
            switching.switch(resident.module, resident.network, network, self.device.target, dtype)
            resident = self._resident(resident.module, network)
        self._shrink_to(self.budget - resident.size)
        self._loaded[key] = resident
        return resident.module

    def other(self, key: Hashable, load: Callable[[], tuple[Any, nn.Module]]) -> Any:
        """The same for a model that another library builds. `load` gives it, and the module that has its weights."""
        if (resident := self._loaded.pop(key, None)) is None:
            model, module = load()
            resident = Resident(model, _size(module))
        self._shrink_to(self.budget - resident.size)
        self._loaded[key] = resident
        return resident.module

    def make_room(self, work: int) -> None:
        """For so many bytes of activations in the module that was asked for last. Others leave if they must."""
        latest = next(reversed(self._loaded.values()))
        self._shrink_to(max(latest.size, int(self.device.memory * SHARE_WITH_WORK) - work))

    def clear(self) -> None:
        self._shrink_to(0)

    def _can_become(self, resident: Resident, network: Network, streamed: tuple[str, ...]) -> bool:
        """Only plain layers are patched in place, and a merge changes weights that are in no layer too."""
        old, dtype = resident.network or network, self.device.dtype(network.kind)
        if old == network:
            return resident.streamed == streamed
        if network.is_large and (old.is_merged or network.is_merged):
            return False
        return not (resident.streamed or streamed or any(networks.compact_layers(one, dtype) for one in (old, network)))

    def _load(self, network: Network, streamed: tuple[str, ...]) -> nn.Module:
        target, dtype = self.device.target, self.device.dtype(network.kind)
        start = switching.starting_point(network, dtype)
        module = tuning.prepare(networks.load(start, dtype, target, streamed), target, dtype)
        if start != network:
            switching.switch(module, start, network, target, dtype)
        streaming.attach(module, network, streamed, dtype, from_file=target.type != "cuda")
        return module

    def _resident(self, module: nn.Module, network: Network, streamed: tuple[str, ...] = ()) -> Resident:
        resident = Resident(module, _size(module), network, streamed)
        if network.kind != "unet" or self.device.target.type != "cpu":
            return resident
        # Permits go by the machine and not by the budget, which must not change a result's rounding.
        allowance = (self.device.memory * SHARE_OF_MEMORY - resident.weights) * SHARE_FOR_COPIES
        # Weakly, since a cycle would keep gigabytes loaded after the last use of this residency.
        admits, key = weakref.WeakMethod(self._admits_copy), replace(network, patches=())

        def may_keep(size: int) -> bool:
            return (method := admits()) is not None and method(key, size)

        return resident._replace(copying=copies.permitted(module, allowance, may_keep))

    def _admits_copy(self, key: Network, size: int) -> bool:
        owner = self._loaded.get(key)
        if owner is None or owner.size - owner.weights + size > (self.budget - owner.weights) * SHARE_FOR_COPIES:
            return False
        self._shrink_to(self.budget - size, sparing=owner)
        return True

    def _shrink_to(self, size: int, sparing: Resident | None = None) -> None:
        """Copies go before any module does, since they are quicker to make again."""
        for resident in self._loaded.values():
            if resident.copying and resident is not sparing and self.used > size:
                for layer in resident.copying:
                    layer.copy = None
        while self._loaded and self.used > size:
            self._loaded.popitem(last=False)
            if self.device.target.type != "cpu":
                getattr(torch, self.device.target.type).empty_cache()


def _size(module: nn.Module) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in (*module.parameters(), *module.buffers()))
