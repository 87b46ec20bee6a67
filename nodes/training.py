"""Training. Results stay in the node's workspace, so the same work is never done twice."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from latentloom.diffusion.training.values import Dataset, DatasetLatents, DatasetTexts, Losses, TrainingPlan, Weights
from latentloom.diffusion.values import Clip, Latent, Model, Noise, Vae
from latentloom.engine.context import Context
from latentloom.engine.inputs import File, Float, Int
from latentloom.engine.node import node
from latentloom.nodes import dataset_files
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Fraction, Image, Seed

if TYPE_CHECKING:
    from latentloom.diffusion.training.loop import Workshop

CATEGORY = "training"
Count = Annotated[int, Int(1, 1024)]
LossWeight = Annotated[float, Float(0, 100, step=0.01)]


@node("TrainingPlan", category=CATEGORY)
def training_plan(
    steps: Annotated[int, Int(1, 10_000_000)] = 1000,
    batch_size: Count = 1,
    accumulation: Count = 1,
    learning_rate: Annotated[float, Float(0, 1, step=1e-5)] = 1e-4,
    optimizer: Literal["adamw", "muon"] = "adamw",
    schedule: Literal["constant", "cosine"] = "constant",
    warmup_steps: Annotated[int, Int(0, 1_000_000)] = 0,
    ema_decay: Annotated[float, Float(0, 0.99999, step=0.001)] = 0.0,
    caption_dropout: Fraction = 0.1,
    gradient_checkpointing: bool = False,
    mixed_precision: bool = True,
    seed: Seed = 0,
) -> TrainingPlan:
    """How to train. A step takes `accumulation` batches. With an `ema_decay`, the result is a moving average."""
    return TrainingPlan(
        steps,
        batch_size,
        accumulation,
        learning_rate,
        optimizer,
        schedule,
        warmup_steps,
        ema_decay,
        caption_dropout,
        gradient_checkpointing,
        mixed_precision,
        seed,
    )


@node("TrainLora", category=CATEGORY)
def train_lora(
    *,
    model: Model,
    latents: DatasetLatents,
    texts: DatasetTexts,
    plan: TrainingPlan,
    rank: Count = 16,
    alpha: Annotated[float, Float(0.01, 1024, step=0.01)] = 16.0,
    layers: Literal["attention", "transformers", "all"] = "attention",
    train_text_encoder: bool = False,
    runtime: Runtime,
    context: Context,
) -> tuple[Model, Clip, Weights, Losses]:
    """Train a LoRA. The model and text encoder that come out have it applied."""
    from latentloom.diffusion.training.low_rank import Shape, train

    with _workshop(runtime, context) as workshop:
        return train(model, latents, texts, plan, Shape(rank, alpha, layers, train_text_encoder), workshop)


def check_word(values: Mapping[str, Any]) -> None:
    if not values.get("word", "linked").strip():
        raise ValueError("word is empty")


@node("TrainEmbedding", category=CATEGORY, check=check_word)
def train_embedding(
    *,
    model: Model,
    latents: DatasetLatents,
    texts: DatasetTexts,
    plan: TrainingPlan,
    word: str,
    start_from: str = "object",
    vectors: Annotated[int, Int(1, 64)] = 1,
    runtime: Runtime,
    context: Context,
) -> tuple[Clip, Weights, Losses]:
    """Learn a word that every caption holds. The text encoder that comes out knows it."""
    from latentloom.diffusion.training.inversion import train

    with _workshop(runtime, context) as workshop:
        return train(model, latents, texts, plan, word, start_from, vectors, workshop)


@node("TrainModel", category=CATEGORY)
def train_model(
    *,
    model: Model,
    latents: DatasetLatents,
    texts: DatasetTexts,
    plan: TrainingPlan,
    train_text_encoder: bool = False,
    runtime: Runtime,
    context: Context,
) -> tuple[Model, Clip, Losses]:
    """Train every weight of the denoiser."""
    from latentloom.diffusion.training.whole import train

    with _workshop(runtime, context) as workshop:
        return train(model, latents, texts, plan, train_text_encoder, workshop)


def _widths(text: str) -> list[int]:
    widths = [int(part) if re.fullmatch(r"[0-9]{1,4}", part) else 1 for part in re.split(r"[\s,]+", text.strip())]
    if len(widths) > 6 or any(width % 32 or not 0 < width <= 2048 for width in widths):
        raise ValueError("widths are up to six multiples of 32, each 2048 at most, such as 64, 128, 256")
    return widths


@node("UntrainedModel", category=CATEGORY, check=lambda values: _widths(values.get("widths", "32")))
def untrained_model(
    *,
    widths: str = "64, 128, 256",
    layers_per_level: Annotated[int, Int(1, 4)] = 1,
    levels_without_attention: Annotated[int, Int(0, 6)] = 1,
    text_width: Literal["64", "128", "256", "512", "768"] = "64",
    text_layers: Annotated[int, Int(1, 24)] = 2,
    seed: Seed = 0,
    context: Context,
) -> tuple[Model, Clip]:
    """A denoiser and a text encoder of SD 1.x's architecture, at any size, to train from scratch."""
    from latentloom.diffusion.training.blank import blank

    sizes = _widths(widths), layers_per_level, levels_without_attention, int(text_width), text_layers
    with context.workspace() as folder:
        return blank(*sizes, seed, folder)


@node("TrainVAE", category=CATEGORY)
def train_vae(
    *,
    vae: Vae,
    dataset: Dataset,
    plan: TrainingPlan,
    train_encoder: bool = False,
    perceptual_model: Annotated[Path, File("transformers", usual="microsoft/resnet-50")],
    perceptual_weight: LossWeight = 1.0,
    kl_weight: Annotated[float, Float(0, 100, step=1e-6)] = 1e-6,
    adversarial_weight: LossWeight = 0.5,
    adversarial_from_step: Annotated[int, Int(0, 10_000_000)] = 500,
    runtime: Runtime,
    context: Context,
) -> tuple[Vae, Losses]:
    """Fine-tune a VAE with L1, perceptual, KL and patch-adversarial losses. A changed encoder changes the latents."""
    from latentloom.diffusion.training.autoencoder import Terms, train

    terms = Terms(perceptual_model, perceptual_weight, kl_weight, adversarial_weight, adversarial_from_step)
    with _workshop(runtime, context) as workshop:
        return train(vae, dataset, dataset_files.pixels, plan, terms, train_encoder, workshop)


@node("ForwardDiffusion", category=CATEGORY, outputs=("noisy", "for_sampler"))
def forward_diffusion(
    model: Model, samples: Latent, timestep: Annotated[int, Int(0, 999)] = 500, seed: Seed = 0
) -> tuple[Latent, Latent]:
    """Noise a latent as training does. `for_sampler` is the same unscaled, for a sampler that adds no noise."""
    from latentloom.diffusion.latent_space import from_model, to_model
    from latentloom.diffusion.noise import latent_noise
    from latentloom.diffusion.noise_levels import levels_of

    sigma = levels_of(model.training).at_fraction(min(max(1 - timestep / 999, 1e-9), 1 - 1e-9))
    noise = latent_noise(samples, Noise(seed)).numpy()
    unscaled = to_model(model, samples.samples) + sigma * noise
    noisy = unscaled / (1 + sigma**2) ** 0.5
    return replace(samples, samples=from_model(model, noisy)), replace(samples, samples=from_model(model, unscaled))


@node("PlotLosses", category=CATEGORY)
def plot_losses(losses: Losses) -> Image:
    """The loss at each step, and its running mean."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from scipy.ndimage import uniform_filter1d

    canvas, steps = FigureCanvasAgg(Figure((7, 4), layout="constrained")), np.arange(len(losses.values)) + 1
    axes = canvas.figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss", "yscale": "log"})
    axes.plot(steps, losses.values, "C0", alpha=0.25, linewidth=0.8)
    axes.plot(steps, uniform_filter1d(losses.values, len(steps) // 40 + 1), "C0")
    canvas.draw()
    return np.asarray(canvas.buffer_rgba(), np.float32)[None, ..., :3] / 255


@contextmanager
def _workshop(runtime: Runtime, context: Context) -> Iterator["Workshop"]:
    from latentloom.diffusion.training.loop import Workshop

    runtime.release()  # training loads its own copies, and needs the room
    with context.workspace() as folder:
        yield Workshop(runtime.device, folder, lambda done, total, loss: context.progress(done, total, loss=loss))
