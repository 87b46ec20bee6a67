"""Between latents and a transformer's tokens, each of which is a square patch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from latentloom.diffusion.values import Array

if TYPE_CHECKING:
    from torch import Tensor


def padded(x: Tensor, patch: int) -> Tensor:
    """To whole patches, by wrapping round as ComfyUI does."""
    from torch.nn import functional

    return functional.pad(x, (0, -x.shape[3] % patch, 0, -x.shape[2] % patch), "circular")


def tokens_of(x: Tensor, patch: int, channels_last: bool = False) -> Tensor:
    """Row by row. A token holds each channel's square in turn or, with `channels_last`, each place's channels."""
    squares = x.unflatten(3, (-1, patch)).unflatten(2, (-1, patch))  # batch, channel, row, y, column, x
    return squares.permute(0, 2, 4, *((3, 5, 1) if channels_last else (1, 3, 5))).flatten(3).flatten(1, 2)


def latent_of(tokens: Tensor, size: tuple[int, int], patch: int, channels_last: bool = False) -> Tensor:
    """The reverse, for so many rows and columns of tokens."""
    grid = tokens.unflatten(1, size)
    squares = (
        grid.unflatten(3, (patch, patch, -1)).movedim(5, 3) if channels_last else grid.unflatten(3, (-1, patch, patch))
    )
    return squares.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


def positions(*axes: int | range) -> Array:
    """Every combination, in the order of tokens. A number is an axis with only that value."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes)).astype(np.float64)
