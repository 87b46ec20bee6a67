"""Measures of pictures, on torchmetrics."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure
from torchmetrics.image.fid import FrechetInceptionDistance, NoTrainInceptionV3

from latentloom.diffusion.residency import Residency
from latentloom.diffusion.tiling import OnProgress
from latentloom.diffusion.values import Array, ModelError

PICTURES_PER_PASS = 16
Describe = Callable[[Sequence[Image.Image]], Tensor]


def described(describe: Describe, batches: Sequence[Array], on_progress: OnProgress) -> list[Tensor]:
    """What `describe` says of each batch's pictures, seen in 8 bits as they would be saved."""
    total, results, done = sum(map(len, batches)), [], itertools.count(PICTURES_PER_PASS, PICTURES_PER_PASS)
    for batch in batches:
        parts = []
        for start in range(0, len(batch), PICTURES_PER_PASS):
            levels = np.rint(batch[start : start + PICTURES_PER_PASS, ..., :3].clip(0, 1) * 255).astype(np.uint8)
            parts.append(describe([Image.fromarray(picture) for picture in levels]))
            on_progress(min(next(done), total), total)
        results.append(torch.cat(parts))
    return results


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two sets of features."""
    passing = nn.Identity()
    passing.num_features = first.shape[1]  # type: ignore[assignment]
    metric = FrechetInceptionDistance(passing)
    metric.update(first.double(), real=True)
    metric.update(second.double(), real=False)
    return max(0.0, float(metric.compute()))


@torch.inference_mode()
def inception_features(residency: Residency, pictures: Sequence[Image.Image]) -> Tensor:
    def load() -> tuple[nn.Module, nn.Module]:
        try:  # without antialiasing, it resizes as the original TensorFlow code does
            network = NoTrainInceptionV3("inception-v3-compat", ["2048"], antialias=False)
        except ModuleNotFoundError:
            raise ModelError('Inception features need `pip install ".[inception]"`; DINOv2 needs nothing') from None
        return network.to(residency.device.target), network

    levels = torch.tensor(np.stack(list(map(np.asarray, pictures))), device=residency.device.target)
    return residency.other("inception", load)(levels.permute(0, 3, 1, 2)).cpu()


def psnr(picture: Array, reference: Array) -> float:
    return float(peak_signal_noise_ratio(torch.tensor(picture), torch.tensor(reference), data_range=1.0))


def ssim(picture: Array, reference: Array) -> float:
    """Wang et al. 2004: a Gaussian window of 11 pixels, wherever it fits inside the picture."""
    planes = (torch.tensor(one).permute(2, 0, 1)[None] for one in (picture, reference))
    _, each_pixel = structural_similarity_index_measure(
        next(planes), next(planes), data_range=1.0, return_full_image=True
    )
    return float(each_pixel[..., 5:-5, 5:-5].mean())
