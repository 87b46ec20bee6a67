"""From a checkpoint, or a file with one part of a model, to descriptions of its networks."""

import json
import statistics
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from latentloom.diffusion import configs, diffusers_folders, text_files
from latentloom.diffusion.diffusers_folders import PLAYGROUND
from latentloom.diffusion.families import FAMILIES, family_of, sd2
from latentloom.diffusion.header import complete, read_shapes, under, wrong_kind
from latentloom.diffusion.key_names import ldm_vae_names, renamed
from latentloom.diffusion.values import Clip, Model, Network, Training, Vae, WeightsFile

Checkpoint = tuple[Model, Clip, Vae]

UNET_PREFIX = "model.diffusion_model."
VAE_PREFIX = "first_stage_model."


def check(path: Path) -> str:
    """Raise whatever the header alone shows to be wrong, or else give the family."""
    return (diffusers_folders.describe(path) if path.is_dir() else _describe_file(WeightsFile.at(path)))[0].family


def describe(path: Path) -> Checkpoint:
    if path.is_dir():
        return diffusers_folders.describe(path)
    model, clip, vae = _describe_file(WeightsFile.at(path))
    return _with_training(model), clip, vae


def describe_denoiser(path: Path) -> Model:
    """The one in a file of its own, or in a checkpoint."""
    if path.is_dir():
        return describe(path)[0]
    file = WeightsFile.at(path)
    if not (model := _denoiser(file, UNET_PREFIX) or _denoiser(file, "")):
        raise wrong_kind(file, f"a denoiser of a family that can be run ({', '.join(FAMILIES)})")
    return _with_training(model)


def describe_vae(file: WeightsFile) -> Vae:
    """The same for a VAE."""
    shapes = under(read_shapes(file), prefix := _vae_prefix(file))
    if "decoder.conv_in.weight" not in shapes:
        raise wrong_kind(file, "a VAE")
    is_ldm = not under(shapes, "decoder.up_blocks.")
    with complete(file):
        config = configs.vae_config(
            shapes if is_ldm else {new: shapes[old] for old, new in ldm_vae_names(shapes).items()}
        )
    return Vae(Network("vae", file, prefix, "ldm" if is_ldm else "diffusers", json.dumps(config)))


def _vae_prefix(file: WeightsFile) -> str:
    return next((prefix for prefix in (VAE_PREFIX, "vae.") if under(read_shapes(file), prefix)), "")


@lru_cache(maxsize=64)
def _describe_file(file: WeightsFile) -> Checkpoint:
    if not (model := _denoiser(file, UNET_PREFIX)):
        raise wrong_kind(file, "a checkpoint of a family that can be run")
    vae = describe_vae(file) if _vae_prefix(file) else Vae(None)
    return model, text_files.in_checkpoint(file, FAMILIES[model.family]), vae


def _denoiser(file: WeightsFile, prefix: str) -> Model | None:
    shapes = under(read_shapes(file), prefix)
    with complete(file):
        if under(shapes, "input_blocks.") and not under(shapes, "input_hint_block."):
            family = family_of(config := configs.unet_config(shapes), file.path.name)
            unet = Network("unet", file, prefix, "ldm", json.dumps(config | family.settings(config)))
            return Model(family.name, unet, Training())
        for family in FAMILIES.values():
            if not (transformer := family.transformer):
                continue
            is_original = all(mark in shapes for mark in transformer.marks)
            original = shapes if is_original else {renamed(key, transformer.rules): s for key, s in shapes.items()}
            if all(mark in original for mark in transformer.marks):
                config = transformer.config(original) | {"_class_name": transformer.class_name}
                network = Network(
                    "transformer", file, prefix, "ldm" if is_original else "diffusers", json.dumps(config)
                )
                return Model(family.name, network, transformer.training(config))
    return None


def _with_training(model: Model) -> Model:
    with complete(model.network.file):
        return replace(model, training=_file_training(model)) if model.network.kind == "unet" else model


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
    is_v, telltale = "v_pred" in shapes, model.network.prefix + sd2.TELLTALE_KEY
    if model.family == sd2.SD2.name and json.loads(model.network.config)["in_channels"] == 4 and telltale in shapes:
        is_v |= statistics.pstdev(values(telltale)) > sd2.TELLTALE_SPREAD
    return Training("v" if is_v else "eps", zero_terminal_snr="ztsnr" in shapes)
