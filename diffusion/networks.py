"""A network's weights: read pristine from its file, with its patches applied afresh."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn

from latentloom.diffusion.compact import CompactLinear
from latentloom.diffusion.header import read_entries
from latentloom.diffusion.layouts import Layout, layout_of
from latentloom.diffusion.modules import build
from latentloom.diffusion.patches import lora, lora_layers, merge
from latentloom.diffusion.stored import Factors, Stored
from latentloom.diffusion.values import Lora, Network
from latentloom.diffusion.weights import StoredReader, reading, reading_stored


@dataclass(frozen=True)
class Weights:
    network: Network
    layout: Layout
    read: StoredReader
    patches: Sequence[Callable[[str, Tensor], Tensor]]
    device: torch.device | str

    def __call__(self, name: str) -> Tensor:
        """A parameter's value: as the file has it or, if it is patched, in float32."""
        value = self._stored(name).value()
        value = value.T.contiguous() if self.layout.sources[name].is_transposed else value
        value = value.reshape(self.layout.shapes[name])
        for apply in self.patches:
            value = apply(name, value)
        return value

    def compact(self, layer: str, dtype: torch.dtype) -> CompactLinear:
        name, bias = f"{layer}.weight", self(f"{layer}.bias") if f"{layer}.bias" in self.layout.shapes else None
        if not _is_low_rank(self.network, name):
            return CompactLinear(Stored(self(name).to(dtype)), bias)
        weight = self._stored(name)
        if self.network.storage and not weight.is_quantised:
            narrow = getattr(torch, self.network.storage)
            weight = Stored.of(weight.value().clamp(torch.finfo(narrow).min, torch.finfo(narrow).max).to(narrow))
        return CompactLinear(weight, bias, self.factors(layer, dtype))

    def factors(self, layer: str, dtype: torch.dtype) -> Factors | None:
        """Of all the LoRAs together, if any changes this layer."""
        loras = (patch for patch in self.patches if isinstance(patch, lora.Applying))
        if not (pairs := [pair for patch in loras for pair in patch.factors(f"{layer}.weight")]):
            return None
        return Factors(torch.cat([up for up, _ in pairs], 1), torch.cat([down for _, down in pairs])).to(dtype)

    def _stored(self, name: str) -> Stored:
        source = self.layout.sources[name]
        return self.read(self.network.prefix + source.key, source.rows).to(self.device)


@contextmanager
def weights_of(network: Network, device: torch.device | str = "cpu") -> Iterator[Weights]:
    layout = layout_of(network)
    with ExitStack() as stack:
        read = stack.enter_context(reading_stored(network.file))
        patches = [
            lora.Applying(patch, layout, stack.enter_context(reading(patch.file, device)))
            if isinstance(patch, Lora)
            else merge.applying(patch, layout, stack.enter_context(weights_of(patch.other, device)))
            for patch in network.patches
        ]
        yield Weights(network, layout, read, patches, device)


def patched_names(network: Network) -> set[str]:
    layout, loras = layout_of(network), [patch for patch in network.patches if isinstance(patch, Lora)]
    if network.is_merged:
        return set(layout.shapes)
    return {name for patch in loras for name in lora_layers.targets(patch, layout)}


def compact_layers(network: Network, dtype: torch.dtype) -> list[str]:
    """Those of a large network that are quantised; or in float32 all, since files are narrower than that."""
    if not network.is_large:
        return []
    widths = _compact_widths(network, dtype)
    return [layer for layer, width in widths.items() if width < dtype.itemsize or dtype == torch.float32]


def sizes(network: Network, dtype: torch.dtype) -> dict[str, int]:
    """About how many bytes each parameter takes once it is loaded."""
    widths = _compact_widths(network, dtype) if network.is_large else {}
    return {
        name: int(shape.numel() * min(dtype.itemsize, widths.get(name.removesuffix(".weight"), dtype.itemsize)))
        for name, shape in layout_of(network).shapes.items()
    }


@lru_cache(maxsize=16)
def _compact_widths(network: Network, dtype: torch.dtype) -> dict[str, float]:
    """The bytes for each number in each linear layer, were it compact."""
    entries, layout = read_entries(network.file), layout_of(network)

    def width(name: str) -> float:
        stored = entries[network.prefix + layout.sources[name].key].width
        return dtype.itemsize if not _is_low_rank(network, name) else 1 if network.storage and stored >= 2 else stored

    return {layer: width(f"{layer}.weight") for layer in layout.linear_layers}


def has_only_factors(network: Network, layer: str) -> bool:
    """Whether the layer is its file's, but for what `Weights.factors` gives."""
    return _is_low_rank(network, f"{layer}.weight") and _is_low_rank(network, f"{layer}.bias")


def _is_low_rank(network: Network, name: str) -> bool:
    """Whether all that the patches do to this weight, if anything, is to add products of two factors."""
    layout = layout_of(network)
    return all(isinstance(patch, Lora) and lora_layers.is_low_rank(patch, layout, name) for patch in network.patches)


def fill(
    module: nn.Module, weight: Callable[[str], Tensor], prefix: str = "", dtype: torch.dtype = torch.float32
) -> None:
    """Give a module on the meta device its weights, in no wider a type than they will be computed in."""
    for name in [name for name, _ in module.named_parameters()]:
        value, (owner, _, attribute) = weight(prefix + name), name.rpartition(".")
        value = value.to(dtype) if value.element_size() > dtype.itemsize else value
        setattr(module.get_submodule(owner), attribute, nn.Parameter(value, requires_grad=False))


def load(
    network: Network,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    omitted: Collection[str] = (),
) -> nn.Module:
    """The module before any tuning. The `omitted` layers are left for the caller to put in."""
    module = build(network)
    with weights_of(network, device) as weights:
        for layer in {*omitted, *compact_layers(network, dtype)}:
            module.set_submodule(layer, nn.Identity() if layer in omitted else weights.compact(layer, dtype))
        fill(module, weights, dtype=dtype)
    return module
