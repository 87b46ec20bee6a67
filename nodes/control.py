"""Steering by a picture, with ControlNets and T2I-Adapters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from latentloom.diffusion.values import Conditioning, Control, ControlNet, ModelError, Vae
from latentloom.engine.inputs import Float
from latentloom.engine.node import node
from latentloom.nodes.conditioning import Moment
from latentloom.nodes.types import Image, Strength

Threshold = Annotated[float, Float(0.01, 0.99, step=0.01)]


@node("ControlNetApply", category="control")
def control_net_apply(
    conditioning: Conditioning, control_net: ControlNet, image: Image, strength: Strength = 1.0
) -> Conditioning:
    """Steer by a picture. The negative prompt is steered too."""
    return _controlled(conditioning, Control(control_net, image, strength), shares=True)


@node("ControlNetApplyAdvanced", category="control", outputs=("positive", "negative"))
def control_net_apply_advanced(
    positive: Conditioning,
    negative: Conditioning,
    control_net: ControlNet,
    image: Image,
    strength: Strength = 1.0,
    start_percent: Moment = 0.0,
    end_percent: Moment = 1.0,
    vae: Vae | None = None,
) -> tuple[Conditioning, Conditioning]:
    """Steer by a picture during a part of the denoising. Only SD3's ControlNets have a use for `vae`."""
    control = Control(
        control_net, image, strength, (start_percent, end_percent), vae if control_net.network.is_large else None
    )
    return _controlled(positive, control, shares=False), _controlled(negative, control, shares=False)


@node("ControlNetApplySD3", category="control", outputs=("positive", "negative"))
def control_net_apply_sd3(
    positive: Conditioning,
    negative: Conditioning,
    control_net: ControlNet,
    vae: Vae,
    image: Image,
    strength: Strength = 1.0,
    start_percent: Moment = 0.0,
    end_percent: Moment = 1.0,
) -> tuple[Conditioning, Conditioning]:
    """The same with its inputs in another order, for older workflows."""
    span = start_percent, end_percent
    return control_net_apply_advanced.function(positive, negative, control_net, image, strength, *span, vae)


def _controlled(conditioning: Conditioning, control: Control, shares: bool) -> Conditioning:
    if not control.strength:
        return conditioning
    if control.net.network.is_large and not control.vae:
        raise ModelError("an SD3 ControlNet needs the VAE; use ControlNetApplyAdvanced, and link one to it")
    for cue in conditioning.cues:
        if cue.family != control.net.family:
            name = control.net.network.file.path.name
            raise ModelError(f"{name} is a ControlNet for {control.net.family}, but the prompt is for {cue.family}")
    cues = (replace(cue, controls=(*cue.controls, control), shares_controls=shares) for cue in conditioning.cues)
    return Conditioning(tuple(cues))


def check_thresholds(values: Mapping[str, Any]) -> None:
    if values.get("low_threshold", 0) > values.get("high_threshold", 1):
        raise ValueError("low_threshold is above high_threshold")


@node("Canny", category="control", check=check_thresholds)
def canny(image: Image, low_threshold: Threshold = 0.4, high_threshold: Threshold = 0.8) -> Image:
    """A picture's edges, white on black."""
    from latentloom.diffusion.edges import canny_edges

    return canny_edges(image, low_threshold, high_threshold)
