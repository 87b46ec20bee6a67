"""A rough picture of a latent, without its VAE."""

import numpy as np

from latentloom.diffusion.families.family import Family
from latentloom.diffusion.values import Array

# Brightness, red against green and blue against yellow, each for one standard deviation.
OPPONENT_COLOURS = np.array([(0.2, 0.2, 0.2), (0.03, -0.03, 0), (-0.02, -0.02, 0.04)], np.float32)


def preview(family: Family, latent: Array) -> Array:
    """From channels × height × width, as the denoiser takes them, to height × width × RGB."""
    pixels = np.nan_to_num(latent, posinf=0, neginf=0).transpose(1, 2, 0)
    if family.preview_colours:
        colours = np.array(family.preview_colours, np.float32)
        return pixels @ colours[:-1] + colours[-1]
    # With no fit to the VAE, the three strongest patterns in the channels show the shapes in false colours.
    centred = pixels - pixels.mean((0, 1))
    rows = centred.reshape(-1, len(latent)).astype(np.float64)
    variances, axes = (part[..., :-4:-1] for part in np.linalg.eigh(rows.T @ rows / len(rows)))
    axes = axes * np.sign(axes[abs(axes).argmax(0), range(3)])  # so that they do not flip from step to step
    return (centred @ (axes / np.sqrt(variances.clip(1e-12))) @ OPPONENT_COLOURS + 0.5).astype(np.float32)
