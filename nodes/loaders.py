"""Loaders read a file's header and describe what is in it. Weights are loaded when a node first uses them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from latentloom.diffusion import checkpoint
from latentloom.diffusion.header import is_pickle
from latentloom.diffusion.values import Clip, Model, Vae
from latentloom.engine.inputs import Choice, File
from latentloom.engine.node import node

CheckpointFile = Annotated[Path, File("checkpoints")]

# ComfyUI's stock configuration files. All else in them is found from the weights.
CLIP_SKIP_CONFIGS = ("anything_v3.yaml", "v1-inference_clip_skip_2.yaml", "v1-inference_clip_skip_2_fp16.yaml")
PLAIN_CONFIGS = ("v1-inference.yaml", "v1-inference_fp16.yaml")


def check_checkpoint(values: Mapping[str, Any]) -> None:
    path = values["ckpt_name"]
    # A download is not here yet, and a pickle needs torch: those are checked when the node runs.
    if path.is_dir() or (path.exists() and not is_pickle(path)):
        checkpoint.describe(path)


@node("CheckpointLoaderSimple", category="loaders", check=check_checkpoint)
def checkpoint_loader_simple(ckpt_name: CheckpointFile) -> tuple[Model, Clip, Vae]:
    """The denoiser, text encoder and VAE of a checkpoint file or a diffusers folder."""
    return checkpoint.describe(ckpt_name)


@node("CheckpointLoader", category="loaders", check=check_checkpoint)
def checkpoint_loader(
    *,
    config_name: Annotated[str, Choice(PLAIN_CONFIGS + CLIP_SKIP_CONFIGS)] = "v1-inference.yaml",
    ckpt_name: CheckpointFile,
) -> tuple[Model, Clip, Vae]:
    """The same as CheckpointLoaderSimple. It also takes the name of one of ComfyUI's stock configurations."""
    model, clip, vae = checkpoint.describe(ckpt_name)
    return model, replace(clip, layer=-2) if config_name in CLIP_SKIP_CONFIGS else clip, vae
