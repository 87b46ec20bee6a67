from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from latentloom.diffusion.configs import Config


@dataclass(frozen=True)
class TextEncoder:
    name: str  # as embedding files call it
    prefixes: tuple[str, ...]  # of its keys in a single file
    folder: str  # in a diffusers folder
    lora_prefixes: tuple[str, ...]
    naming: Literal["diffusers", "open_clip"] = "diffusers"
    layer: int = -1  # the one whose output is used, unless the user says otherwise
    is_normalised: bool = True
    is_pooled: bool = False


@dataclass(frozen=True)
class Family:
    """What sets one line of models apart from the others."""

    name: str
    context_width: int
    recognises: Callable[[Config], bool]  # given the UNet's configuration
    settings: Callable[[Config], Config]  # the parts of that configuration which leave no trace in the shapes
    text_encoders: tuple[TextEncoder, ...]
    latent_scale: float
    # From a scaled latent's channels, and then a constant, to red, green and blue in 0..1.
    preview_colours: tuple[tuple[float, float, float], ...]
    # The numbers that the UNet is told about the picture, given what the user set and whether the prompt is negative.
    size_signal: Callable[[Mapping[str, float], bool], list[float]] | None = None


def heads_of_64(unet: Config) -> Config:
    # Despite its name, this is diffusers' setting for the number of heads.
    return {"attention_head_dim": [max(1, channels // 64) for channels in unet["block_out_channels"]]}
