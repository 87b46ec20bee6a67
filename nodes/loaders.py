"""Loaders read a file's header and describe what is in it. Weights are loaded when a node first uses them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from latentloom.diffusion import checkpoint, control_files, text_files
from latentloom.diffusion.families.flux import FLUX
from latentloom.diffusion.families.flux2 import FLUX2
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.families.sd3 import SD3
from latentloom.diffusion.families.sdxl import REFINER, SDXL
from latentloom.diffusion.families.z_image import Z_IMAGE
from latentloom.diffusion.header import is_pickle, read_shapes
from latentloom.diffusion.values import Clip, ControlNet, Model, ModelError, UpscaleModel, Vae, WeightsFile
from latentloom.engine.inputs import Choice, File, Float
from latentloom.engine.node import node

CheckpointFile = Annotated[Path, File("checkpoints")]
LoraFile = Annotated[Path, File("loras")]
ControlNetFile = Annotated[Path, File("controlnet")]
EncoderFile = Annotated[Path, File("text_encoders")]
EncoderDevice = Literal["default", "cpu"]
LoraStrength = Annotated[float, Float(-100, 100, step=0.01)]

# ComfyUI's stock configuration files. All else in them is found from the weights.
CLIP_SKIP_CONFIGS = ("anything_v3.yaml", "v1-inference_clip_skip_2.yaml", "v1-inference_clip_skip_2_fp16.yaml")
V_CONFIGS = ("v2-inference-v.yaml", "v2-inference-v_fp32.yaml")
PLAIN_CONFIGS = (
    *(f"v1-{name}.yaml" for name in ("inference", "inference_fp16", "inpainting-inference")),
    *(f"v2-{name}.yaml" for name in ("inference", "inference_fp32", "inpainting-inference")),
)
# By ComfyUI's names. It runs Z-Image's encoder under its default type too.
ONE_ENCODER = {"stable_diffusion": (SD1, REFINER, Z_IMAGE), "sd3": (SD3,), "lumina2": (Z_IMAGE,), "flux2": (FLUX2,)}
TWO_ENCODERS = {"sdxl": (SDXL,), "sd3": (SD3,), "flux": (FLUX,)}
STORAGE = {"default": "", "fp8_e4m3fn": "float8_e4m3fn", "fp8_e4m3fn_fast": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2"}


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


@node("UNETLoader", "UnetLoaderGGUF", category="loaders", runs_early=True)
def unet_loader(
    unet_name: Annotated[Path, File("diffusion_models")],
    weight_dtype: Annotated[str, Choice(tuple(STORAGE))] = "default",
) -> Model:
    """A denoiser from a file of its own. In fp8, a transformer's matrices take a byte a number, and lose precision."""
    model = checkpoint.describe_denoiser(unet_name)
    if STORAGE[weight_dtype] and not model.network.is_large:
        raise ModelError(f"only transformers are kept in fp8; leave weight_dtype at default for {model.label}")
    return replace(model, network=replace(model.network, storage=STORAGE[weight_dtype]))


@node("CLIPLoader", "CLIPLoaderGGUF", category="loaders", runs_early=True)
def clip_loader(
    clip_name: EncoderFile,
    type: Annotated[str, Choice(tuple(ONE_ENCODER))] = "stable_diffusion",
    device: EncoderDevice = "default",
) -> Clip:
    """A text encoder from a file of its own. Z-Image's type is lumina2.

    `device` changes nothing: an encoder leaves the device by itself when a denoiser needs the room.
    """
    return text_files.describe([WeightsFile.at(clip_name)], ONE_ENCODER[type])


@node("DualCLIPLoader", "DualCLIPLoaderGGUF", category="loaders", runs_early=True)
def dual_clip_loader(
    clip_name1: EncoderFile,
    clip_name2: EncoderFile,
    type: Annotated[str, Choice(tuple(TWO_ENCODERS))] = "sdxl",
    device: EncoderDevice = "default",
) -> Clip:
    """The same for two, in either order: CLIP L and G for SDXL, CLIP L and T5 for FLUX.1, or any two of SD3's."""
    return text_files.describe([*map(WeightsFile.at, (clip_name1, clip_name2))], TWO_ENCODERS[type])


@node("TripleCLIPLoader", "TripleCLIPLoaderGGUF", category="loaders", runs_early=True)
def triple_clip_loader(clip_name1: EncoderFile, clip_name2: EncoderFile, clip_name3: EncoderFile) -> Clip:
    """SD3's CLIP L, CLIP G and T5, in any order."""
    return text_files.describe([*map(WeightsFile.at, (clip_name1, clip_name2, clip_name3))], (SD3,))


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
