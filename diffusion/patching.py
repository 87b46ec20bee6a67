"""Adding patches to descriptions, after checking from the headers that they fit."""

from collections.abc import Mapping
from dataclasses import replace

from latentloom.diffusion.families import encoders_of
from latentloom.diffusion.layouts import layout_of
from latentloom.diffusion.patches import lora
from latentloom.diffusion.patches.lora_layers import UNET_PREFIXES, matches, text_prefixes
from latentloom.diffusion.values import Clip, Lora, Merge, Model, ModelError, Network, WeightsFile

Shares = Mapping[str, tuple[float, float]]  # own and theirs, by the start of a weight's LDM name


def with_lora(model: Model, clip: Clip, file: WeightsFile, on_model: float, on_clip: float) -> tuple[Model, Clip]:
    encoders = encoders_of(clip) if clip.networks else []
    uses = [(model.network, Lora(file, on_model, UNET_PREFIXES))]
    uses += [(net, Lora(file, on_clip, text_prefixes(one))) for one, net in encoders]
    lora.check(file, [(patch, layout_of(net)) for net, patch in uses], model.label, not (clip.networks and on_clip))
    # A network that it leaves alone keeps its description, and so its place in memory and its cached results.
    unet, *texts = (net.patched(p) if p.strength and matches(p, layout_of(net)) else net for net, p in uses)
    return replace(model, network=unet), replace(clip, networks=tuple(texts))


def merged(own: Network, other: Network, shares: Shares) -> Network:
    ours, theirs = layout_of(own).shapes, layout_of(other).shapes
    for name in ours.keys() & theirs.keys() - {"conv_in.weight"}:
        if ours[name] != theirs[name]:
            raise ModelError(f"{own.file.path.name} and {other.file.path.name} differ in the shape of {name}")
    longest_first = sorted(shares.items(), key=lambda item: -len(item[0]))
    return own.patched(Merge(other, tuple((prefix, *pair) for prefix, pair in longest_first)))


def merged_models(own: Model, other: Model, shares: Shares) -> Model:
    if own.family != other.family:
        raise ModelError(f"{own.label} cannot be merged with {other.label}")
    return replace(own, network=merged(own.network, other.network, shares))


def merged_clips(own: Clip, other: Clip, shares: Shares) -> Clip:
    roles = [[network.role for network in clip.networks] for clip in (own, other)]
    if own.family != other.family or not own.networks or roles[0] != roles[1]:
        raise ModelError(f"the text encoders are missing, or of different families ({own.family} and {other.family})")
    return replace(
        own, networks=tuple(merged(*pair, shares) for pair in zip(own.networks, other.networks, strict=True))
    )
