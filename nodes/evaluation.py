"""Measuring pictures. Each node gives a number, and a line of text that says what the number is."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from PIL.Image import Image as Picture

from latentloom.diffusion.training.values import Dataset, Example
from latentloom.diffusion.values import Array
from latentloom.engine import pictures
from latentloom.engine.context import Context
from latentloom.engine.inputs import File, Text
from latentloom.engine.node import node
from latentloom.nodes import dataset_files
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Image

if TYPE_CHECKING:
    from latentloom.diffusion.metrics import Describe

CATEGORY = "evaluation"
RESULTS = ("value", "text")
SSIM_WINDOW = 11


@node("FID", category=CATEGORY, outputs=RESULTS)
def fid(
    *,
    images: Image | None = None,
    reference: Image | None = None,
    dataset: Dataset | None = None,
    reference_dataset: Dataset | None = None,
    runtime: Runtime,
    context: Context,
) -> tuple[float, str]:
    """FID as in the literature. It needs the `inception` extra. Each set is a batch or a dataset."""
    from latentloom.diffusion.metrics import inception_features

    return _frechet(
        "FID",
        partial(inception_features, runtime.residency),
        [(images, dataset), (reference, reference_dataset)],
        context,
    )


@node("FrechetDistance", category=CATEGORY, outputs=RESULTS)
def frechet_distance(
    *,
    images: Image | None = None,
    reference: Image | None = None,
    dataset: Dataset | None = None,
    reference_dataset: Dataset | None = None,
    model_name: Annotated[Path, File("transformers", usual="facebook/dinov2-small")],
    runtime: Runtime,
    context: Context,
) -> tuple[float, str]:
    """The same on the features of DINOv2 or another model. It cannot be compared with FID."""
    from latentloom.diffusion.vision import features

    label = f"Fréchet distance on {model_name.name} features (not FID)"
    return _frechet(
        label,
        partial(features, runtime.residency, model_name),
        [(images, dataset), (reference, reference_dataset)],
        context,
    )


@node("CLIPScore", category=CATEGORY, outputs=RESULTS)
def clip_score(
    *,
    images: Image,
    prompt: Annotated[str, Text(multiline=True)],
    model_name: Annotated[Path, File("transformers", usual="openai/clip-vit-base-patch16")],
    runtime: Runtime,
    context: Context,
) -> tuple[float, str]:
    """How well pictures match a prompt: the mean of 100 × their cosines, with those below zero as zero."""
    from latentloom.diffusion.metrics import described
    from latentloom.diffusion.vision import likeness

    cosines = described(partial(likeness, runtime.residency, model_name, prompt=prompt), _shown(images, context))
    score = float(100 * cosines.clamp(min=0).mean())
    return score, f"CLIP score by {model_name.name}: {score:.2f}"


@node("PSNR", category=CATEGORY, outputs=RESULTS)
def psnr(images: Image, reference: Image) -> tuple[float, str]:
    """The mean peak signal-to-noise ratio, of each picture against its own reference or against the only one."""
    from latentloom.diffusion import metrics

    return (value := _mean_of_pairs(metrics.psnr, images, reference)), f"PSNR: {value:.2f} dB"


@node("SSIM", category=CATEGORY, outputs=RESULTS)
def ssim(images: Image, reference: Image) -> tuple[float, str]:
    """The mean structural similarity, with pictures paired in the same way."""
    from latentloom.diffusion import metrics

    if min(images.shape[1:3]) < SSIM_WINDOW:
        raise ValueError(f"SSIM needs pictures of at least {SSIM_WINDOW}×{SSIM_WINDOW}")
    return (value := _mean_of_pairs(metrics.ssim, images, reference)), f"SSIM: {value:.4f}"


def _frechet(
    label: str, describe: "Describe", sides: list[tuple[Image | None, Dataset | None]], context: Context
) -> tuple[float, str]:
    from latentloom.diffusion import metrics

    if any((batch is None) == (dataset is None) for batch, dataset in sides):
        raise ValueError("link one of images and dataset, and one of reference and reference_dataset")
    sets = [dataset.examples if dataset else batch for batch, dataset in sides]
    first, second = (one for one in sets if one is not None)
    if min(len(first), len(second)) < 2:
        raise ValueError("each set needs at least two pictures, and thousands for a figure that can be trusted")
    value = metrics.frechet_distance(*(metrics.described(describe, _shown(one, context)) for one in (first, second)))
    return value, f"{label}, {len(first):,} pictures against {len(second):,}: {value:.2f}"


def _shown(sources: Image | Sequence[Example], context: Context) -> Iterator[Picture]:
    """In 8 bits, as they are or would be saved."""
    for one in context.counted(sources):
        yield dataset_files.opaque(one.path) if isinstance(one, Example) else pictures.from_array(one[..., :3])


def _mean_of_pairs(measure: Callable[[Array, Array], float], images: Image, reference: Image) -> float:
    images, reference = images[..., :3], reference[..., :3]
    if images.shape[1:] != reference.shape[1:] or len(reference) not in (1, len(images)):
        found = (f"{n} of {width}×{height}×{depth}" for n, height, width, depth in (images.shape, reference.shape))
        raise ValueError(f"the pictures do not pair up: {' against '.join(found)}")
    return fmean(measure(picture, reference[index % len(reference)]) for index, picture in enumerate(images))
