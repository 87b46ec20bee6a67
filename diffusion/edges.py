"""Edge detection, for ControlNets."""

import torch
from kornia.filters import canny

from latentloom.diffusion.values import Array


@torch.inference_mode()
def canny_edges(pixels: Array, low: float, high: float) -> Array:
    _, edges = canny(torch.tensor(pixels[..., :3]).permute(0, 3, 1, 2), low, high)
    return edges.permute(0, 2, 3, 1).expand(-1, -1, -1, 3).numpy()
