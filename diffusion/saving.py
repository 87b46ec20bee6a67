"""Writing models as the single files that other programs read."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from latentloom.diffusion.checkpoint import UNET_PREFIX, VAE_PREFIX
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.header import read_shapes
from latentloom.diffusion.key_names import Rows
from latentloom.diffusion.layouts import layout_of
from latentloom.diffusion.networks import weights_of
from latentloom.diffusion.values import Clip, Model, ModelError, Network, Training, Vae, WeightsFile
from latentloom.diffusion.weights import read_tensors, write_tensors


def save(model: Model, clip: Clip, vae: Vae | None, path: Path, metadata: Mapping[str, str]) -> None:
    """With all patches applied: the denoiser and the text encoders in float16, the VAE as it is."""
    if model.network.kind != "unet":
        raise ModelError(f"{model.label} cannot be saved as a checkpoint: only SD 1.x, 2.x and XL can")
    if not clip.networks:
        raise ModelError("a checkpoint needs a text encoder, and the one loaded lacks it")
    if clip.family != model.family:
        raise ModelError(f"{model.label} cannot be saved with an {clip.family} text encoder")
    if clip.words:
        raise ModelError(f"a checkpoint cannot hold the learnt word {clip.words[0][0]!r}; save it with SaveWeights")
    tensors = _stored(model.network, UNET_PREFIX, "ldm") | (_stored(vae.required(), VAE_PREFIX, "ldm") if vae else {})
    for network, encoder in zip(clip.networks, FAMILIES[clip.family].text_encoders, strict=True):
        if '"layers_cut": 1' in network.config:
            raise ModelError("the text encoder of an SD 2.x diffusers folder lacks a layer that single files must have")
        tensors |= _stored(network, encoder.prefixes[0], encoder.naming)
    write_tensors(tensors | _markers(model.training), path, metadata)


def save_vae(vae: Vae, path: Path, metadata: Mapping[str, str]) -> None:
    write_tensors(_stored(vae.required(), "", "ldm"), path, metadata)


def save_copy(file: WeightsFile, path: Path, metadata: Mapping[str, str]) -> None:
    write_tensors(read_tensors(file, read_shapes(file)), path, metadata)


def _stored(network: Network, prefix: str, naming: str) -> dict[str, Tensor]:
    pieces: dict[str, dict[Rows, Tensor]] = {}
    with weights_of(network) as weight:
        for name, source in layout_of(network).sources_named(naming).items():
            value = weight(name).T if source.is_transposed else weight(name)
            if network.kind != "vae":
                value = value.half()
            elif value.ndim == 2:  # in these files the VAE's attention is made of 1×1 convolutions
                value = value[..., None, None]
            if not value.isfinite().all():
                raise ModelError(f"{name} holds NaN, or values too large for float16")
            pieces.setdefault(prefix + source.key, {})[source.rows] = value
    return {key: torch.cat([parts[rows] for rows in sorted(parts)]) for key, parts in pieces.items()}


def _markers(training: Training) -> dict[str, Tensor]:
    if training.standardises_latents:
        return {"edm_mean": torch.empty(0), "edm_std": torch.empty(0)}
    if training.sigma_range and training.prediction == "v":
        lowest, highest = map(torch.tensor, training.sigma_range)
        return {"edm_vpred.sigma_min": lowest, "edm_vpred.sigma_max": highest}
    flags = {"v_pred": training.prediction == "v", "ztsnr": training.zero_terminal_snr}
    return {name: torch.empty(0) for name, is_set in flags.items() if is_set}
