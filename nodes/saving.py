"""Writing models to the output folder. Each file carries the workflow that made it."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from latentloom.diffusion.training.values import Weights
from latentloom.diffusion.values import Clip, Model, Vae
from latentloom.engine import outputs
from latentloom.engine.atomic import replacing
from latentloom.engine.context import Context
from latentloom.engine.events import Saved
from latentloom.engine.node import node
from latentloom.nodes.types import FilePrefix


@node("CheckpointSave", category="saving")
def checkpoint_save(
    *,
    model: Model,
    clip: Clip,
    vae: Vae | None = None,
    filename_prefix: FilePrefix = "checkpoints/Latentloom",
    context: Context,
) -> Saved:
    """Write a single-file checkpoint, with its LoRAs and merges applied. ComfyUI needs it to have a VAE."""
    from latentloom.diffusion.saving import save

    return _saved(partial(save, model, clip, vae), filename_prefix, context)


@node("VAESave", category="saving")
def vae_save(*, vae: Vae, filename_prefix: FilePrefix = "vae/Latentloom", context: Context) -> Saved:
    """Write a VAE as a file of its own."""
    from latentloom.diffusion.saving import save_vae

    return _saved(partial(save_vae, vae), filename_prefix, context)


@node("SaveWeights", category="saving")
def save_weights(*, weights: Weights, filename_prefix: FilePrefix = "trained/Latentloom", context: Context) -> Saved:
    """Write a trained LoRA or embedding."""
    from latentloom.diffusion.saving import save_copy

    return _saved(partial(save_copy, weights.file), filename_prefix, context)


def _saved(write: Callable[[Path, Mapping[str, str]], None], prefix: str, context: Context) -> Saved:
    # An empty file holds the name while the weights are written beside it.
    file = outputs.save(context.folders, "output", outputs.expand(prefix), ".safetensors", b"")
    path = outputs.path_of(context.folders, file)
    try:
        with replacing(path) as unfinished:
            write(unfinished, context.metadata())
    except BaseException:
        path.unlink()
        raise
    return Saved("checkpoints", (file,))
