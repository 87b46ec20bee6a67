"""Measures of pictures, on torchmetrics."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure
from torchmetrics.image.fid import FrechetInceptionDistance, NoTrainInceptionV3

from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import Array, ModelError

PICTURES_PER_PASS = 16
Describe = Callable[[Sequence[Image.Image]], Tensor]


def described(describe: Describe, pictures: Iterable[Image.Image]) -> Tensor:
    """A few pictures at a time, of one size."""
    parts = []
    for _, alike in itertools.groupby(pictures, lambda picture: picture.size):
        while some := list(itertools.islice(alike, PICTURES_PER_PASS)):
            parts.append(describe(some))
    return torch.cat(parts)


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
