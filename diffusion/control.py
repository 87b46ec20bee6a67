"""What ControlNets and T2I-Adapters make of their pictures, which is the same at every step."""

import math
from collections.abc import Hashable
from typing import Any

from torch import Tensor

from latentloom.diffusion.residency import Residency
from latentloom.diffusion.resizing import resize
from latentloom.diffusion.values import Array, Control


def fitted_hint(control: Control, width: int, height: int) -> Array:
    """Its picture at this size in pixels, as batch × RGB × height × width."""
    return resize(control.image[..., :3].transpose(0, 3, 1, 2), width, height, "nearest-exact", crop=True)


class Hints:
    def __init__(self, residency: Residency) -> None:
        self._residency = residency
        self._prepared: dict[Hashable, tuple[Any, list[Tensor]]] = {}

    def prepared(self, control: Control, height: int, width: int) -> tuple[Any, list[Tensor]]:
        """The module, and its embedded hint or, for an adapter, its finished features. Their channels are last."""
        if (key := (control.identity, height, width)) not in self._prepared:
            network = control.net.network
            module, is_adapter = self._residency.module(network), network.kind == "adapter"
            step = module.config.downscale_factor if is_adapter else 8
            rows, columns = (math.ceil(8 * side / step) * step for side in (height, width))
            hint = fitted_hint(control, columns, rows)
            if is_adapter and module.config.in_channels == 1:
                hint = hint.mean(1, keepdims=True)
            placed = self._residency.device.place(hint, network.kind)
            maps = module(placed) if is_adapter else [module.controlnet_cond_embedding(placed)]
            self._prepared[key] = module, [one.permute(0, 2, 3, 1).contiguous() for one in maps]
        return self._prepared[key]
