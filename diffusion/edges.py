"""Edge detection, for ControlNets."""

import numpy as np
import torch
from kornia.filters import canny
from scipy import ndimage

from latentloom.diffusion.values import Array

ROWS_PER_BAND = 128  # few enough to stay in the processor's cache
REACH = 4  # the blur sees two rows further, and the gradient and its thinning one each


def canny_edges(pixels: Array, low: float, high: float) -> Array:
    edges = np.empty((*pixels.shape[:3], 1), np.float32)
    for picture, out in zip(pixels, edges, strict=True):
        grades = np.concatenate([_graded(picture, top, low, high) for top in range(0, len(picture), ROWS_PER_BAND)])
        lines, count = ndimage.label(grades > 0, np.ones((3, 3)))
        is_kept = np.zeros(count + 1, bool)
        is_kept[lines[grades == 1]] = True
        out[..., 0] = is_kept[lines]
    return np.broadcast_to(edges, (*pixels.shape[:3], 3))


@torch.inference_mode()
def _graded(picture: Array, top: int, low: float, high: float) -> Array:
    """One band: 1 on a strong edge, and 0.5 on a weak one, which counts only if it leads to a strong one."""
    above = min(top, REACH)
    band = torch.tensor(picture[top - above : top + ROWS_PER_BAND + REACH, :, :3])
    _, grades = canny(band.permute(2, 0, 1)[None], low, high, hysteresis=False)
    return grades[0, 0, above : above + ROWS_PER_BAND].numpy()
