"""Mixing two networks of the same shape."""

from collections.abc import Callable

from torch import Tensor

from latentloom.diffusion.layouts import Layout, layout_of
from latentloom.diffusion.values import Merge


def applying(patch: Merge, layout: Layout, other: Callable[[str], Tensor]) -> Callable[[str, Tensor], Tensor]:
    theirs = layout_of(patch.other).shapes

    def apply(name: str, weight: Tensor) -> Tensor:
        if name not in theirs:  # a ControlNet has layers that its UNet lacks
            return weight
        own, added = next(shares for prefix, *shares in patch.shares if layout.ldm_names[name].startswith(prefix))
        if weight.shape == theirs[name]:
            return weight.float() * own + other(name).float() * added
        # An inpainting model's first layer takes more channels. Only those that both have are mixed.
        shared, result = min(weight.shape[1], theirs[name][1]), weight.float().clone()
        result[:, :shared] = result[:, :shared] * own + other(name)[:, :shared].float() * added
        return result

    return apply
