"""What a family says of its denoiser, if that is a transformer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from latentloom.diffusion.configs import Config
from latentloom.diffusion.header import Shapes
from latentloom.diffusion.key_names import Rules
from latentloom.diffusion.values import Training

if TYPE_CHECKING:
    from torch import Tensor

# As in diffusers, a block takes the picture's tokens and the text's, and gives them back the other way round.
Block: TypeAlias = "Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]"
Through: TypeAlias = "Callable[[Sequence[Block], Tensor, Tensor], Tensor]"  # the picture's tokens after all the blocks
Step: TypeAlias = "Callable[[Tensor, Tensor, Through], Tensor]"  # from the latents and their timestep to the velocity


class Told(NamedTuple):
    """What stays the same from step to step. Each tensor has an entry for every picture."""

    context: Tensor
    pooled: Tensor
    guidance: Tensor
    pictures: list[Tensor]  # the latents of those to edit or draw on
    size: tuple[int, int]  # in tokens


@dataclass(frozen=True)
class Transformer:
    class_name: str  # in diffusers
    marks: tuple[str, ...]  # keys that only this family's original files have together
    rules: Rules  # from diffusers' names to those files'
    config: Callable[[Shapes], Config]  # from the shapes under the original names
    training: Callable[[Config], Training]
    begin: Callable[[Any, Told], Step]  # given the module; it does at once whatever the steps share
    patch: int = 2  # the side of a token in the latent
    context_key: str = "joint_attention_dim"  # in its configuration
    takes_pictures: bool = False
