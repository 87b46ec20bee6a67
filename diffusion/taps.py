"""torch's ways of resizing, one side at a time. On pixels of a few channels, that is faster."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

NEAREST = "nearest-exact"
ROWS_PER_BAND = 64


class Taps(NamedTuple):
    """Each new place along a side is a weighted sum of some old ones. Both are new places × taps."""

    places: Tensor
    weights: Tensor


def resized(pixels: Tensor, width: int, height: int, method: str) -> Tensor:
    """Of batch × height × width × channels. Columns cost more than rows, so they go where there are fewer rows."""
    if method == NEAREST:
        return _repeated(pixels, width, height)
    rows, columns = _taps(pixels.shape[1], height, method), _taps(pixels.shape[2], width, method)
    if height < pixels.shape[1]:
        return _mix_columns(_mix_rows(pixels, rows), columns)
    return _mix_rows(_mix_columns(pixels, columns), rows)


def sources(old: int, new: int, method: str) -> Tensor:
    """Where along the old side each place of the new one lies."""
    return functional.interpolate(torch.arange(old).float()[None, None], new, mode=method)[0, 0]


def _repeated(pixels: Tensor, width: int, height: int) -> Tensor:
    """A few rows at a time, so that only the result takes new memory. NumPy's takes are quicker, but use one core."""
    count, old_height, old_width, channels = pixels.shape
    rows = (sources(old_height, height, NEAREST).long() + old_height * torch.arange(count)[:, None]).flatten()
    columns = (sources(old_width, width, NEAREST).long()[:, None] * channels + torch.arange(channels)).flatten()
    source, result = pixels.reshape(count * old_height, -1).numpy(), pixels.new_empty(len(rows), len(columns))

    def fill(part: Tensor, places: Tensor) -> None:
        for out, band in zip(part.split(ROWS_PER_BAND), places.split(ROWS_PER_BAND), strict=True):
            needed, order = np.unique(band.numpy(), return_inverse=True)
            # Every place is in range. The default mode would check that, and copy the output once more.
            source[needed].take(columns.numpy(), 1, mode="wrap").take(order, 0, out.numpy(), mode="wrap")

    with ThreadPoolExecutor(cores := torch.get_num_threads()) as pool:
        list(pool.map(fill, result.chunk(cores), rows.chunk(cores)))
    return result.view(count, height, width, channels)


def _taps(old: int, new: int, method: str) -> Taps:
    order = torch.arange(new)[:, None]
    if method == "area":
        starts, stops = order * old // new, -(-(order + 1) * old // new)
        places = starts + torch.arange(int((stops - starts).max()))
        weights = (places < stops) / (stops - starts)
    else:
        centres = (order + 0.5) * (old / new) - 0.5
        places = centres.floor().long() + (torch.arange(2) if method == "bilinear" else torch.arange(-1, 3))
        distances = (places - centres).abs()
        weights = 1 - distances if method == "bilinear" else _cubic(distances)
    return Taps(places.clamp(0, old - 1), weights)


def _cubic(x: Tensor, a: float = -0.75) -> Tensor:
    """Keys' cubic convolution kernel, with torch's a."""
    return torch.where(x < 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))


def _mix_rows(pixels: Tensor, taps: Taps) -> Tensor:
    count, height, width, channels = pixels.shape
    places = (taps.places + height * torch.arange(count)[:, None, None]).flatten(0, 1)
    rows, weights = pixels.reshape(count * height, -1), taps.weights.to(pixels.dtype).repeat(count, 1)
    return functional.embedding_bag(places, rows, mode="sum", per_sample_weights=weights).view(
        count, -1, width, channels
    )


def _mix_columns(pixels: Tensor, taps: Taps) -> Tensor:
    rows, channels = pixels.flatten(2), pixels.shape[3]
    places = (taps.places.T[..., None] * channels + torch.arange(channels)).flatten(1)
    weights = taps.weights.T.repeat_interleave(channels, 1)
    terms = (rows.gather(2, one.expand(*rows.shape[:2], -1)) for one in places)
    total = next(terms).mul_(weights[0])
    for term, weight in zip(terms, weights[1:], strict=True):
        total.addcmul_(term, weight)
    return total.unflatten(2, (-1, channels))
