"""From a checkpoint file or a diffusers folder to descriptions of its three networks."""

import json
from functools import lru_cache
from pathlib import Path

from latentloom.diffusion import configs
from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.families.family import Family
from latentloom.diffusion.header import Shapes, read_shapes, under
from latentloom.diffusion.values import Clip, Model, ModelError, Network, Prediction, Training, Vae, WeightsFile

Checkpoint = tuple[Model, Clip, Vae]

UNET_PREFIX = "model.diffusion_model."
VAE_PREFIX = "first_stage_model."
FOLDER_SUFFIXES = (".safetensors", ".fp16.safetensors", ".bin", ".fp16.bin")
PREDICTIONS: dict[str, Prediction] = {"epsilon": "eps", "v_prediction": "v"}
# A part of a key that gives away what a file is, most telling first.
OTHER_KINDS = {
    "a LoRA": ("lora_down", "lora_A", "lora.down", "hada_w1", "lokr_w1"),
    "a ControlNet": ("input_hint_block", "controlnet_cond_embedding"),
    "a textual-inversion embedding": ("emb_params", "string_to_param"),
    "a FLUX or SD3 model, which cannot be run": ("double_blocks.", "joint_blocks."),
    "only the denoiser of a model": ("time_embed",),
    "a VAE": ("decoder.conv_in",),
    "a text encoder": ("token_embedding",),
}


def describe(path: Path) -> Checkpoint:
    return _describe_folder(path) if path.is_dir() else _describe_file(WeightsFile.at(path))


def kind_of(shapes: Shapes) -> str:
    keys = "\n".join(shapes)
    kinds = (kind for kind, marks in OTHER_KINDS.items() if any(mark in keys for mark in marks))
    return next(kinds, "a model of an unknown kind")


@lru_cache(maxsize=64)
def _describe_file(file: WeightsFile) -> Checkpoint:
    shapes, name = read_shapes(file), file.path.name
    if not under(shapes, UNET_PREFIX + "input_blocks."):
        raise ModelError(f"{name} is not a Stable Diffusion checkpoint: it is {kind_of(shapes)}")
    try:
        config = configs.unet_config(under(shapes, UNET_PREFIX))
        family = _family(config, name)
        config["attention_head_dim"] = family.attention_heads(config)  # diffusers' name for the number of heads
        unet, clip, vae = Network("unet", file, UNET_PREFIX, "ldm", json.dumps(config)), None, None
        if part := under(shapes, family.text_prefix):
            clip = Network("clip", file, family.text_prefix, "ldm", json.dumps(configs.clip_config(part)))
        if part := under(shapes, VAE_PREFIX):
            vae = Network("vae", file, VAE_PREFIX, "ldm", json.dumps(configs.vae_config(part)))
    except KeyError as error:
        raise ModelError(f"{name} is incomplete: it lacks the weight {error}") from None
    training = Training("v" if "v_pred" in shapes else "eps", zero_terminal_snr="ztsnr" in shapes)
    return Model(family.name, unet, training), Clip(family.name, clip), Vae(vae)


def _describe_folder(folder: Path) -> Checkpoint:
    if not (folder / "unet").is_dir():
        raise ModelError(f"{folder.name} is not a diffusers folder of Stable Diffusion: it has no unet/")
    unet, clip, vae = (_folder_part(folder / part) for part in ("unet", "text_encoder", "vae"))
    family = _family(json.loads(unet[1]), folder.name)
    model = Model(family.name, Network("unet", unet[0], "", "diffusers", unet[1]), _folder_training(folder))
    return (
        model,
        Clip(family.name, Network("clip", clip[0], "", "diffusers", clip[1])),
        Vae(Network("vae", vae[0], "", "diffusers", vae[1])),
    )


def _folder_part(folder: Path) -> tuple[WeightsFile, str]:
    stems = ("diffusion_pytorch_model", "model", "pytorch_model")
    for path in (folder / f"{stem}{suffix}" for suffix in FOLDER_SUFFIXES for stem in stems):
        if path.is_file():
            return WeightsFile.at(path), json.dumps(_read_config(folder / "config.json"))
    raise ModelError(f"{folder.parent.name} is incomplete: it has no weights in {folder.name}/")


def _folder_training(folder: Path) -> Training:
    config = _read_config(folder / "scheduler" / "scheduler_config.json")
    prediction, betas = config.get("prediction_type", "epsilon"), config.get("beta_schedule", "scaled_linear")
    if prediction not in PREDICTIONS or betas != "scaled_linear" or config.get("trained_betas"):
        raise ModelError(f"{folder.name} predicts {prediction} on {betas} or listed betas, which cannot be run")
    ends = {key: config[key] for key in ("beta_start", "beta_end") if key in config}
    return Training(PREDICTIONS[prediction], bool(config.get("rescale_betas_zero_snr")), **ends)


def _read_config(path: Path) -> Config:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"cannot read {path.parent.name}/{path.name} of {path.parents[1].name}: {error}") from None


def _family(unet: Config, name: str) -> Family:
    for family in FAMILIES.values():
        if family.recognises(unet):
            return family
    known = {1024: "an SD 2.x model", 1280: "an SDXL refiner", 2048: "an SDXL model"}
    kind = known.get(unet["cross_attention_dim"], "of an unknown family")
    raise ModelError(f"{name} is {kind}; only {', '.join(FAMILIES)} can be run")
