from collections.abc import Callable
from dataclasses import dataclass

from latentloom.diffusion.configs import Config


@dataclass(frozen=True)
class Family:
    """What sets one line of models apart from the others."""

    name: str
    recognises: Callable[[Config], bool]  # given the UNet's configuration
    attention_heads: Callable[[Config], int | list[int]]
    text_prefix: str  # of the text encoder's keys in a single file
    latent_scale: float
    # From a scaled latent's channels, and then a constant, to red, green and blue in 0..1. A least-squares fit.
    preview_colours: tuple[tuple[float, float, float], ...]
