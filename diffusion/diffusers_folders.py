"""From a diffusers folder to descriptions of its networks."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import FAMILIES, family_of, sd2
from latentloom.diffusion.families.family import Family, TextEncoder
from latentloom.diffusion.header import MOST_BLOCKS, complete, read_shapes, under
from latentloom.diffusion.values import (
    SHARDS_INDEX,
    Clip,
    Model,
    ModelError,
    Network,
    Prediction,
    Training,
    Vae,
    WeightsFile,
)

FOLDER_SUFFIXES = (".safetensors", SHARDS_INDEX, ".fp16.safetensors", ".bin", ".fp16.bin")
DEPTH = re.compile(r"(n|num)_\w*layers|\w*layers_per_\w*block")
PREDICTIONS: dict[str, Prediction] = {"epsilon": "eps", "v_prediction": "v", "sample": "x0"}
PLAYGROUND = Training("edm", sigma_range=(0.002, 80.0), standardises_latents=True)


def describe(folder: Path) -> tuple[Model, Clip, Vae]:
    if not (folder / "unet").is_dir() and not (folder / "transformer").is_dir():
        raise ModelError(f"{folder.name} is not a diffusers folder that can be run: it has no unet/ or transformer/")
    with complete(folder):
        model = _unet(folder) if (folder / "unet").is_dir() else _transformer(folder)
    family = FAMILIES[model.family]
    encoders = [one for one in family.text_encoders if (folder / one.folder).is_dir() or not family.takes_any_encoders]
    tokenizers = (folder / one.folder.replace("text_encoder", "tokenizer") for one in encoders if one.tokenizer)
    tokenizer = next((WeightsFile.at(path) for one in tokenizers if (path := one / "tokenizer.json").is_file()), None)
    clip = Clip(family.name, tuple(_encoder(folder, family, one) for one in encoders), tokenizer=tokenizer)
    file, config = _part(folder / "vae")
    return model, clip, Vae(Network("vae", file, "", "diffusers", json.dumps(config)))


def _unet(folder: Path) -> Model:
    file, config = _part(folder / "unet")
    if config.get("time_cond_proj_dim") or config.get("class_embed_type") or "cross_attention_dim" not in config:
        raise ModelError(f"{folder.name} takes a guidance or class embedding, or no prompt, and cannot be run")
    family = family_of(config, folder.name)
    return Model(family.name, Network("unet", file, "", "diffusers", json.dumps(config)), _training(folder))


def _transformer(folder: Path) -> Model:
    file, config = _part(folder / "transformer")
    for family in FAMILIES.values():
        if family.transformer and family.transformer.class_name == config.get("_class_name"):
            training, scheduler = family.transformer.training(config), _scheduler(folder)
            if "shift" in scheduler and not scheduler.get("use_dynamic_shifting"):
                training = replace(training, shift=float(scheduler["shift"]))
            return Model(family.name, Network("transformer", file, "", "diffusers", json.dumps(config)), training)
    raise ModelError(f"{folder.name} holds a {config.get('_class_name')}, which is of no family that can be run")


def _encoder(folder: Path, family: Family, encoder: TextEncoder) -> Network:
    file, config = _part(folder / encoder.folder)
    shapes = read_shapes(file)
    if encoder.tokenizer:
        if config.get("model_type") != (wanted := "qwen3" if encoder.depths else "t5"):
            raise ModelError(f"the text encoder of {folder.name} is {config.get('model_type')}, and must be {wanted}")
        prefix = "model." if under(shapes, "model.") else ""
        return Network("language", file, prefix, "diffusers", json.dumps(config), role=encoder.name)
    # diffusers cut the unused last layer off SD 2.x's encoder, and gave SD3's first a projection.
    is_projected = encoder.is_pooled and "text_projection.weight" in shapes
    config |= {"is_projected": encoder.is_projected or is_projected, "layers_cut": int(family is sd2.SD2)}
    return Network("clip", file, "", "diffusers", json.dumps(config), role=encoder.name)


def _part(folder: Path) -> tuple[WeightsFile, Config]:
    stems = ("diffusion_pytorch_model", "model", "pytorch_model")
    for path in (folder / f"{stem}{suffix}" for suffix in FOLDER_SUFFIXES for stem in stems):
        if path.is_file():
            return WeightsFile.at(path), _read_config(folder / "config.json")
    raise ModelError(f"{folder.parent.name} is incomplete: it has no weights in {folder.name}/")


def _scheduler(folder: Path) -> Config:
    return _read_config(folder / "scheduler" / "scheduler_config.json")


def _training(folder: Path) -> Training:
    config = _scheduler(folder)
    prediction, betas = config.get("prediction_type", "epsilon"), config.get("beta_schedule", "scaled_linear")
    is_edm = config.get("_class_name", "").startswith("EDM")
    if is_edm and prediction == "epsilon" and _read_config(folder / "vae" / "config.json").get("latents_mean"):
        return PLAYGROUND
    if is_edm or prediction not in PREDICTIONS or betas != "scaled_linear" or config.get("trained_betas"):
        raise ModelError(f"{folder.name} was trained on noise levels or a target ({prediction}) that cannot be run")
    ends: Config = {key: float(config[key]) for key in ("beta_start", "beta_end") if key in config}
    return Training(PREDICTIONS[prediction], bool(config.get("rescale_betas_zero_snr")), **ends)


def _read_config(path: Path) -> Config:
    try:
        config = dict(json.loads(path.read_bytes()))
        # Each layer would be built before the weights are compared with it.
        depths = (np.max(value) for key, value in config.items() if DEPTH.fullmatch(key) and value)
        if max(depths, default=0) > MOST_BLOCKS:
            raise ValueError(f"it has more than the limit of {MOST_BLOCKS} layers in a row")
        return config
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"cannot read {path.parent.name}/{path.name} of {path.parents[1].name}: {error}") from None
