"""Resizing batches of shape batch × channels × height × width."""

import warnings

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from latentloom.diffusion import taps
from latentloom.diffusion.arrays import pasted
from latentloom.diffusion.values import Array


def resize(batch: Array, width: int, height: int, method: str = "bilinear", crop: bool = False) -> Array:
    """With `crop`, the middle is first cut to the new proportions."""
    if crop:
        old_height, old_width = batch.shape[-2:]
        top = min(max(0, round((old_height - old_width * height / width) / 2)), (old_height - 1) // 2)
        left = min(max(0, round((old_width - old_height * width / height) / 2)), (old_width - 1) // 2)
        batch = batch[..., top : old_height - top, left : old_width - left]
    if batch.shape[-2:] == (height, width):
        return batch
    if method == "lanczos":
        return _lanczos(borrowed(batch), width, height).numpy()
    if method == "bislerp":
        return _slerp_last_axis(_slerp_last_axis(torch.tensor(batch), width).mT, height).mT.numpy()
    source = borrowed(batch)
    skips_pixels = method != "area" and height * width < batch.shape[-2] * batch.shape[-1]
    if skips_pixels or source.is_contiguous():
        return functional.interpolate(source, (height, width), mode=method).numpy()
    return taps.resized(source.permute(0, 2, 3, 1), width, height, method).permute(0, 3, 1, 2).numpy()


def resize_image(images: Array, width: int, height: int, method: str, crop: bool = False) -> Array:
    return resize(images.transpose(0, 3, 1, 2), width, height, method, crop).transpose(0, 2, 3, 1)


def resize_mask(mask: Array, width: int, height: int, crop: bool = False) -> Array:
    return resize(mask[:, None], width, height, crop=crop)[:, 0]


def shrunk_mask(mask: Array, width: int, height: int) -> Array:
    """It covers all that the original does, however thin."""
    return functional.adaptive_max_pool2d(borrowed(mask), (height, width)).numpy()


def composited(destination: Array, source: Array, left: int, top: int, fills: bool, mask: Array | None) -> Array:
    """Paste through a mask of any size. With `fills`, the source is first stretched to the destination's size."""
    height, width = (destination if fills else source).shape[-2:]
    opacity = None if mask is None else resize_mask(mask[: len(destination)], width, height)
    return pasted(destination, resize(source[: len(destination)], width, height), left, top, opacity)


def borrowed(batch: Array) -> Tensor:
    """Not a copy, and so only for reading."""
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        return torch.from_numpy(batch if all(stride > 0 for stride in batch.strides) else batch.copy())


def _lanczos(batch: Tensor, width: int, height: int) -> Tensor:
    """Through 8 bits, as in ComfyUI."""
    result = batch.new_empty(len(batch), height, width, batch.shape[1])
    for picture, out in zip(batch.permute(0, 2, 3, 1), result, strict=True):
        image = Image.fromarray((picture * 255).clamp_(0, 255).byte().numpy())
        out.copy_(borrowed(np.asarray(image.resize((width, height), Image.Resampling.LANCZOS)))).div_(255)
    return result.permute(0, 3, 1, 2)


def _slerp_last_axis(x: Tensor, size: int) -> Tensor:
    """Like bilinear, but each pixel's vector of channels turns from one neighbour's to the other's."""
    places = taps.sources(x.shape[-1], size, "linear")
    share, before = places.frac(), places.long()
    start, end = x[..., before], x[..., (before + 1).clamp(max=x.shape[-1] - 1)]
    from_direction, to_direction = functional.normalize(start), functional.normalize(end)
    cosine = (from_direction * to_direction).sum(1, keepdim=True)
    angle = cosine.acos()
    direction = (((1 - share) * angle).sin() * from_direction + (share * angle).sin() * to_direction) / angle.sin()
    turned = direction * start.norm(dim=1, keepdim=True).lerp(end.norm(dim=1, keepdim=True), share)
    return torch.where(cosine > 1 - 1e-5, start, torch.where(cosine < 1e-5 - 1, start.lerp(end, share), turned))
