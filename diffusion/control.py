"""What ControlNets and T2I-Adapters add to the UNet's features."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from torch import Tensor

from latentloom.diffusion.residency import Residency
from latentloom.diffusion.resizing import resize
from latentloom.diffusion.values import Control


class Controls:
    """For one run. It keeps whatever does not change from step to step."""

    def __init__(self, residency: Residency) -> None:
        self._residency = residency
        self._prepared: dict[Hashable, tuple[Any, list[Tensor]]] = {}

    def residuals(
        self, controls: Sequence[Control], pictures: Sequence[int], x: Tensor, inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Keyword arguments for the UNet. `pictures` says which of the batch each row of `x` is."""
        sums: dict[bool, list[Tensor]] = {}
        for control in controls:
            module, prepared = self._prepare(control, *x.shape[2:])
            features = [tensor[[index % len(tensor) for index in pictures]] for tensor in prepared]
            if not (is_adapter := control.net.network.kind == "adapter"):
                downs, middle = module(x, controlnet_cond=features[0], **inputs, return_dict=False)
                features = [f.mean((2, 3), keepdim=True) if control.net.is_averaged else f for f in (*downs, middle)]
            before: Sequence[Tensor | int] = sums.get(is_adapter, [0] * len(features))
            sums[is_adapter] = [old + new * control.strength for old, new in zip(before, features, strict=True)]
        arguments: dict[str, Any] = {}
        if False in sums:
            arguments = {
                "down_block_additional_residuals": sums[False][:-1],
                "mid_block_additional_residual": sums[False][-1],
            }
        return arguments | ({"down_intrablock_additional_residuals": sums[True]} if True in sums else {})

    def _prepare(self, control: Control, height: int, width: int) -> tuple[Any, list[Tensor]]:
        """The module, and its hint or, for an adapter, its finished features."""
        if (key := (control.identity, height, width)) not in self._prepared:
            network = control.net.network
            module, is_adapter = self._residency.module(network), network.kind == "adapter"
            step = module.config.downscale_factor if is_adapter else 8
            rows, columns = (math.ceil(8 * side / step) * step for side in (height, width))
            hint = resize(control.image[..., :3].transpose(0, 3, 1, 2), columns, rows, "nearest-exact", crop=True)
            if is_adapter and module.config.in_channels == 1:
                hint = hint.mean(1, keepdims=True)
            placed = self._residency.device.place(hint, network.kind)
            self._prepared[key] = module, module(placed) if is_adapter else [placed]
        return self._prepared[key]
