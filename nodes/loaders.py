"""Loaders read a file's header and describe what is in it. Weights are loaded when a node first uses them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from latentloom.diffusion import checkpoint, control_files
from latentloom.diffusion.header import is_pickle, read_shapes
from latentloom.diffusion.values import Clip, ControlNet, Model, ModelError, UpscaleModel, Vae, WeightsFile
from latentloom.engine.inputs import Choice, File, Float
from latentloom.engine.node import node

CheckpointFile = Annotated[Path, File("checkpoints")]
LoraFile = Annotated[Path, File("loras")]
ControlNetFile = Annotated[Path, File("controlnet")]
LoraStrength = Annotated[float, Float(-100, 100, step=0.01)]

# ComfyUI's stock configuration files. All else in them is found from the weights.
CLIP_SKIP_CONFIGS = ("anything_v3.yaml", "v1-inference_clip_skip_2.yaml", "v1-inference_clip_skip_2_fp16.yaml")
V_CONFIGS = ("v2-inference-v.yaml", "v2-inference-v_fp32.yaml")
PLAIN_CONFIGS = (
    *(f"v1-{name}.yaml" for name in ("inference", "inference_fp16", "inpainting-inference")),
    *(f"v2-{name}.yaml" for name in ("inference", "inference_fp32", "inpainting-inference")),
)


def check_checkpoint(values: Mapping[str, Any]) -> None:
    path = values["ckpt_name"]
    # A download is not here yet, and a pickle needs torch: those are checked when the node runs.
    if path.is_dir() or (path.exists() and not is_pickle(path)):
        checkpoint.check(path)


@node("CheckpointLoaderSimple", category="loaders", check=check_checkpoint, runs_early=True)
def checkpoint_loader_simple(ckpt_name: CheckpointFile) -> tuple[Model, Clip, Vae]:
    """The denoiser, text encoder and VAE of a checkpoint file or a diffusers folder."""
    return checkpoint.describe(ckpt_name)


@node("CheckpointLoader", category="loaders", check=check_checkpoint, runs_early=True)
def checkpoint_loader(
    *,
    config_name: Annotated[str, Choice(PLAIN_CONFIGS + CLIP_SKIP_CONFIGS + V_CONFIGS)] = "v1-inference.yaml",
    ckpt_name: CheckpointFile,
) -> tuple[Model, Clip, Vae]:
    """The same as CheckpointLoaderSimple. It also takes the name of one of ComfyUI's stock configurations."""
    model, clip, vae = checkpoint.describe(ckpt_name)
    if config_name in V_CONFIGS:
        model = replace(model, training=replace(model.training, prediction="v"))
    return model, replace(clip, layer=-2) if config_name in CLIP_SKIP_CONFIGS else clip, vae


@node("VAELoader", category="loaders", runs_early=True)
def vae_loader(vae_name: Annotated[Path, File("vae")]) -> Vae:
    """A VAE from a file of its own."""
    return checkpoint.describe_vae(WeightsFile.at(vae_name))


@node(
    "LoraLoader",
    category="loaders",
    runs_early=True,
    unaffected_by={0: ("clip", "strength_clip"), 1: ("model", "strength_model")},
)
def lora_loader(
    model: Model, clip: Clip, lora_name: LoraFile, strength_model: LoraStrength = 1.0, strength_clip: LoraStrength = 1.0
) -> tuple[Model, Clip]:
    """Apply a LoRA, LoCon, LoHa, LoKr or DoRA to the denoiser and the text encoders."""
    from latentloom.diffusion.patching import with_lora

    if not (strength_model or strength_clip):
        return model, clip
    return with_lora(model, clip, WeightsFile.at(lora_name), strength_model, strength_clip)


@node("LoraLoaderModelOnly", category="loaders", runs_early=True)
def lora_loader_model_only(model: Model, lora_name: LoraFile, strength_model: LoraStrength = 1.0) -> Model:
    """Apply a LoRA to the denoiser alone."""
    return lora_loader.function(model, Clip(model.family, ()), lora_name, strength_model, 0)[0]


@node("ControlNetLoader", category="loaders", runs_early=True)
def control_net_loader(control_net_name: ControlNetFile) -> ControlNet:
    """A ControlNet or a T2I-Adapter."""
    if (net := control_files.describe(WeightsFile.at(control_net_name))).needs_base:
        raise ModelError(f"{control_net_name.name} holds differences from a model; load it with DiffControlNetLoader")
    return net


@node("DiffControlNetLoader", category="loaders", runs_early=True)
def diff_control_net_loader(model: Model, control_net_name: ControlNetFile) -> ControlNet:
    """A ControlNet whose file may hold only its differences from a model."""
    from latentloom.diffusion.patching import merged

    if (net := control_files.describe(WeightsFile.at(control_net_name))).family != model.family:
        raise ModelError(f"{control_net_name.name} is a ControlNet for {net.family}, and does not fit {model.label}")
    return replace(net, network=merged(net.network, model.network, {"": (1, 1)})) if net.needs_base else net


@node("UpscaleModelLoader", category="loaders", runs_early=True)
def upscale_model_loader(model_name: Annotated[Path, File("upscale_models")]) -> UpscaleModel:
    """An upscaling model, such as Real-ESRGAN. Running it needs the `upscale` extra."""
    read_shapes(file := WeightsFile.at(model_name))
    return UpscaleModel(file)
