"""A network's weights: read pristine from its file, with its patches applied afresh."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from latentloom.diffusion.layouts import build, layout_of
from latentloom.diffusion.patches import lora, merge
from latentloom.diffusion.values import Lora, Network
from latentloom.diffusion.weights import reading


@contextmanager
def weights_of(network: Network) -> Iterator[Callable[[str], Tensor]]:
    """A function from a parameter's name to its value: as the file has it or, if it is patched, in float32."""
    layout = layout_of(network)
    with ExitStack() as stack:
        read = stack.enter_context(reading(network.file))
        patches = [
            lora.applying(patch, layout, stack.enter_context(reading(patch.file)))
            if isinstance(patch, Lora)
            else merge.applying(patch, layout, stack.enter_context(weights_of(patch.other)))
            for patch in network.patches
        ]

        def weight(name: str) -> Tensor:
            key, third, is_transposed = layout.sources[name]
            value = read(network.prefix + key)
            value = value if third is None else value.chunk(3)[third].clone()
            value = (value.T.contiguous() if is_transposed else value).reshape(layout.shapes[name])
            for apply in patches:
                value = apply(name, value)
            return value

        yield weight


def patched_names(network: Network) -> set[str]:
    layout = layout_of(network)
    if not all(isinstance(patch, Lora) for patch in network.patches):
        return set(layout.shapes)
    return {name for patch in network.patches if isinstance(patch, Lora) for name in lora.targets(patch, layout)}


def fill(
    module: nn.Module, weight: Callable[[str], Tensor], prefix: str = "", dtype: torch.dtype = torch.float32
) -> None:
    """Give a module on the meta device its weights, in no wider a type than they will be computed in."""
    for name in [name for name, _ in module.named_parameters()]:
        value, (owner, _, attribute) = weight(prefix + name), name.rpartition(".")
        value = value.to(dtype) if value.element_size() > dtype.itemsize else value
        setattr(module.get_submodule(owner), attribute, nn.Parameter(value, requires_grad=False))


def load(network: Network, dtype: torch.dtype = torch.float32) -> nn.Module:
    """The module as its library makes it, on the CPU."""
    with weights_of(network) as weight:
        fill(module := build(network), weight, dtype=dtype)
    return module
