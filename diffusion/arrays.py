"""Small operations on batches of pictures, masks and latents. Height and width are the last two axes."""

import numpy as np

from latentloom.diffusion.values import Array

Window = tuple[slice, slice]


def cycled(batch: Array, count: int) -> Array:
    return batch if len(batch) == count else batch[np.arange(count) % len(batch)]


def stretched(batch: Array, count: int) -> Array:
    """Spread evenly over the new count, where `cycled` starts again from the first."""
    if count <= len(batch):
        return batch[np.rint(np.linspace(0, len(batch) - 1, count)).astype(int)]
    return batch[((np.arange(count) + 0.5) * len(batch) / count).astype(int)]


def part_of_batch(count: int, first: int, length: int) -> slice:
    """Never empty. A negative start counts from the end."""
    return slice(start := max(-count, min(first, count - 1)) % count, start + length)


def with_channels(images: Array, count: int) -> Array:
    """Pictures, which have their channels last, without their alpha or with an opaque one."""
    if images.shape[-1] >= count:
        return images[..., :count]
    return np.concatenate([images, np.ones_like(images[..., :1])], -1)


def fade(length: int, at_start: int, at_end: int) -> Array:
    """Ones, rising over the first `at_start` places and falling over the last `at_end`."""
    steps = np.arange(1, length + 1, dtype=np.float32)
    return np.minimum(steps / max(at_start, 1), 1) * np.minimum(steps[::-1] / max(at_end, 1), 1)


def inner_fade(window: Window, size: tuple[int, ...], reach: tuple[int, int]) -> Array:
    """Weights for a window that fade toward each of its edges which is not an edge of the whole."""
    rows, columns = (
        fade(side.stop - side.start, far * (side.start > 0), far * (side.stop < whole))
        for side, whole, far in zip(window, size, reach, strict=True)
    )
    return rows[:, None] * columns


def overlap(destination: Array, source: Array, left: int, top: int) -> tuple[Window, Window]:
    """The parts of the destination and of the source that meet, when the source lies at this offset."""
    height = max(0, min(source.shape[-2], destination.shape[-2] - top))
    width = max(0, min(source.shape[-1], destination.shape[-1] - left))
    return (slice(top, top + height), slice(left, left + width)), (slice(0, height), slice(0, width))


def pasted(destination: Array, source: Array, left: int, top: int, opacity: Array | None = None) -> Array:
    """`opacity` has the source's height and width. Where it is zero, the destination stays exactly as it was."""
    there, here = overlap(destination, source, left, top)
    result, shown = destination.copy("K"), cycled(source[..., *here], len(destination))
    if opacity is None:
        result[..., *there] = shown
        return result
    share = cycled(opacity[..., *here], len(destination))
    rest = 1 - share
    for channel in range(result.shape[1]):  # NumPy is slow to broadcast over a picture's three innermost numbers
        result[:, channel, *there] *= rest
        result[:, channel, *there] += share * shown[:, channel]
    return result


def multiple_of(factor: int, height: int, width: int) -> Window:
    """The middle part whose sides the factor divides."""
    rows, columns = (
        slice(side % factor // 2, side % factor // 2 + side // factor * factor) for side in (height, width)
    )
    return rows, columns
