"""From a checkpoint file or a diffusers folder to descriptions of its networks."""

import json
import statistics
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from latentloom.diffusion import configs
from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import family_of, sd2
from latentloom.diffusion.families.family import TextEncoder
from latentloom.diffusion.header import complete, read_shapes, under, wrong_kind
from latentloom.diffusion.key_names import ldm_vae_names
from latentloom.diffusion.values import Clip, Model, ModelError, Network, Prediction, Training, Vae, WeightsFile

Checkpoint = tuple[Model, Clip, Vae]

UNET_PREFIX = "model.diffusion_model."
VAE_PREFIX = "first_stage_model."
FOLDER_SUFFIXES = (".safetensors", ".fp16.safetensors", ".bin", ".fp16.bin")
PREDICTIONS: dict[str, Prediction] = {"epsilon": "eps", "v_prediction": "v", "sample": "x0"}
PLAYGROUND = Training("edm", sigma_range=(0.002, 80.0), standardises_latents=True)


def check(path: Path) -> None:
    """Raise whatever the header alone shows to be wrong."""
    _describe_folder(path) if path.is_dir() else _describe_file(WeightsFile.at(path))


def describe(path: Path) -> Checkpoint:
    if path.is_dir():
        return _describe_folder(path)
    model, clip, vae = _describe_file(WeightsFile.at(path))
    return replace(model, training=_file_training(model)), clip, vae


def describe_vae(file: WeightsFile) -> Vae:
    """The VAE in a file of its own, or in a checkpoint."""
    prefix = VAE_PREFIX if under(read_shapes(file), VAE_PREFIX) else ""
    shapes = under(read_shapes(file), prefix)
    if "decoder.conv_in.weight" not in shapes:
        raise wrong_kind(file, "a VAE")
    is_ldm = not under(shapes, "decoder.up_blocks.")
    with complete(file):
        config = configs.vae_config(
            shapes if is_ldm else {new: shapes[old] for old, new in ldm_vae_names(shapes).items()}
        )
    return Vae(Network("vae", file, prefix, "ldm" if is_ldm else "diffusers", json.dumps(config)))


@lru_cache(maxsize=64)
def _describe_file(file: WeightsFile) -> Checkpoint:
    shapes = read_shapes(file)
    if not under(shapes, UNET_PREFIX + "input_blocks."):
        raise wrong_kind(file, "a Stable Diffusion checkpoint")
    with complete(file):
        config = configs.unet_config(under(shapes, UNET_PREFIX))
        family = family_of(config, file.path.name)
        encoders = [_file_encoder(file, encoder) for encoder in family.text_encoders]
    unet = Network("unet", file, UNET_PREFIX, "ldm", json.dumps(config | family.settings(config)))
    clip = Clip(family.name, tuple(filter(None, encoders)) if all(encoders) else ())
    return Model(family.name, unet, Training()), clip, describe_vae(file) if under(shapes, VAE_PREFIX) else Vae(None)


def _file_encoder(file: WeightsFile, encoder: TextEncoder) -> Network | None:
    for prefix in encoder.prefixes:
        if shapes := under(read_shapes(file), prefix):
            config = configs.clip_config(shapes, encoder.naming) | {"is_pooled": encoder.is_pooled}
            return Network("clip", file, prefix, encoder.naming, json.dumps(config))
    return None


def _file_training(model: Model) -> Training:
    file, shapes = model.network.file, read_shapes(model.network.file)

    def values(key: str) -> list[float]:
        from latentloom.diffusion.weights import read_tensors

        return read_tensors(file, [key])[key].flatten().tolist()

    if "edm_mean" in shapes:
        return PLAYGROUND
    if "edm_vpred.sigma_max" in shapes:
        lowest = values("edm_vpred.sigma_min")[0] if "edm_vpred.sigma_min" in shapes else 0.002
        return Training("v", sigma_range=(lowest, values("edm_vpred.sigma_max")[0]))
    is_v, telltale = "v_pred" in shapes, UNET_PREFIX + sd2.TELLTALE_KEY
    if model.family == sd2.SD2.name and json.loads(model.network.config)["in_channels"] == 4 and telltale in shapes:
        is_v |= statistics.pstdev(values(telltale)) > sd2.TELLTALE_SPREAD
    return Training("v" if is_v else "eps", zero_terminal_snr="ztsnr" in shapes)


def _describe_folder(folder: Path) -> Checkpoint:
    if not (folder / "unet").is_dir():
        raise ModelError(f"{folder.name} is not a diffusers folder of Stable Diffusion: it has no unet/")
    file, config = _folder_part(folder / "unet")
    if config.get("time_cond_proj_dim") or config.get("class_embed_type") or "cross_attention_dim" not in config:
        raise ModelError(f"{folder.name} takes a guidance or class embedding, or no prompt, and cannot be run")
    family = family_of(config, folder.name)
    model = Model(family.name, Network("unet", file, "", "diffusers", json.dumps(config)), _folder_training(folder))
    encoders = []
    for encoder in family.text_encoders:
        file, config = _folder_part(folder / encoder.folder)
        # diffusers cut the unused last layer off SD 2.x's encoder.
        more = {"is_pooled": encoder.is_pooled, "layers_cut": int(family is sd2.SD2)}
        encoders.append(Network("clip", file, "", "diffusers", json.dumps(config | more)))
    file, config = _folder_part(folder / "vae")
    return model, Clip(family.name, tuple(encoders)), Vae(Network("vae", file, "", "diffusers", json.dumps(config)))


def _folder_part(folder: Path) -> tuple[WeightsFile, Config]:
    stems = ("diffusion_pytorch_model", "model", "pytorch_model")
    for path in (folder / f"{stem}{suffix}" for suffix in FOLDER_SUFFIXES for stem in stems):
        if path.is_file():
            return WeightsFile.at(path), _read_config(folder / "config.json")
    raise ModelError(f"{folder.parent.name} is incomplete: it has no single file of weights in {folder.name}/")


def _folder_training(folder: Path) -> Training:
    config = _read_config(folder / "scheduler" / "scheduler_config.json")
    prediction, betas = config.get("prediction_type", "epsilon"), config.get("beta_schedule", "scaled_linear")
    is_edm = config.get("_class_name", "").startswith("EDM")
    if is_edm and prediction == "epsilon" and _read_config(folder / "vae" / "config.json").get("latents_mean"):
        return PLAYGROUND
    if is_edm or prediction not in PREDICTIONS or betas != "scaled_linear" or config.get("trained_betas"):
        raise ModelError(f"{folder.name} was trained on noise levels or a target ({prediction}) that cannot be run")
    ends = {key: config[key] for key in ("beta_start", "beta_end") if key in config}
    return Training(PREDICTIONS[prediction], bool(config.get("rescale_betas_zero_snr")), **ends)


def _read_config(path: Path) -> Config:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"cannot read {path.parent.name}/{path.name} of {path.parents[1].name}: {error}") from None
