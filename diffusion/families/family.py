from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families.transformer import Transformer


@dataclass(frozen=True)
class TextEncoder:
    name: str  # as embedding files call it
    prefixes: tuple[str, ...]  # of its keys in a single file
    folder: str  # in a diffusers folder
    lora_prefixes: tuple[str, ...]
    naming: Literal["diffusers", "open_clip"] = "diffusers"  # whose CLIP it is, and so how SD's checkpoints name it
    layer: int = -1  # the one whose output is used, unless the user says otherwise
    is_normalised: bool = True
    is_pooled: bool = False
    is_projected: bool = False  # after pooling
    gives_context: bool = True
    width: int = 0  # of the zeros that take its place when it is not loaded
    # The rest is for language models.
    tokenizer: str = ""  # a file in tokenizers/
    least_tokens: int = 0
    template: str = "{}"
    depths: tuple[int, ...] = ()  # how many layers lie before each output of Qwen that is used; -1 is all

    @property
    def settings(self) -> Config:
        """The parts of a CLIP's configuration that leave no trace in the shapes."""
        return {"hidden_act": "gelu" if self.naming == "open_clip" else "quick_gelu", "is_projected": self.is_projected}


def in_one_file(*names: str) -> tuple[str, ...]:
    """The prefixes of an encoder's keys in a flow model's checkpoint."""
    return tuple(f"text_encoders.{name}.transformer." for name in names)


@dataclass(frozen=True)
class Family:
    """What sets one line of models apart from the others."""

    name: str
    context_width: int
    text_encoders: tuple[TextEncoder, ...]
    latent_scale: float
    latent_shift: float = 0
    latent_channels: int = 4
    latent_factor: int = 8  # pixels for each of its places, along a side
    takes_any_encoders: bool = False  # else it needs them all
    transformer: Transformer | None = None  # else its denoiser is a UNet
    recognises: Callable[[Config], bool] = lambda unet: False  # given the UNet's configuration
    settings: Callable[[Config], Config] = lambda unet: {}  # the parts of that which leave no trace in the shapes
    # From a scaled latent's channels, and then a constant, to red, green and blue in 0..1.
    preview_colours: tuple[tuple[float, float, float], ...] = ()
    # The numbers that the UNet is told about the picture, given what the user set and whether the prompt is negative.
    size_signal: Callable[[Mapping[str, float], bool], list[float]] | None = None


def heads_of_64(unet: Config) -> Config:
    # Despite its name, this is diffusers' setting for the number of heads.
    return {"attention_head_dim": [max(1, channels // 64) for channels in unet["block_out_channels"]]}
