"""Changing how a model is sampled."""

from dataclasses import replace
from typing import Annotated

from latentloom.diffusion.values import FreeU, Model, Prediction
from latentloom.engine.inputs import Choice, Float
from latentloom.engine.node import node
from latentloom.nodes.sigmas import check_sigma_range
from latentloom.nodes.types import Fraction, Strength

DISCRETE: dict[str, Prediction] = {"eps": "eps", "v_prediction": "v", "lcm": "lcm", "x0": "x0", "img_to_img": "image"}
CONTINUOUS: dict[str, Prediction] = {"v_prediction": "v", "edm": "edm", "edm_playground_v2.5": "edm", "eps": "eps"}
Sigma = Annotated[float, Float(0, 1000, step=0.001)]


@node("ModelSamplingDiscrete", category="model", runs_early=True)
def model_sampling_discrete(
    model: Model, sampling: Annotated[str, Choice(tuple(DISCRETE))] = "eps", zsnr: bool = False
) -> Model:
    """Say what a model predicts, where its file does not."""
    training = replace(model.training, prediction=DISCRETE[sampling], zero_terminal_snr=zsnr, sigma_range=None)
    return replace(model, training=training)


@node("ModelSamplingContinuousEDM", category="model", check=check_sigma_range, runs_early=True)
def model_sampling_continuous_edm(
    model: Model,
    sampling: Annotated[str, Choice(tuple(CONTINUOUS))] = "v_prediction",
    sigma_max: Sigma = 120.0,
    sigma_min: Sigma = 0.002,
) -> Model:
    """The same for a model trained in continuous time, such as CosXL or Playground 2.5."""
    training = replace(model.training, prediction=CONTINUOUS[sampling], sigma_range=(sigma_min, sigma_max))
    return replace(
        model, training=replace(training, standardises_latents=True) if "playground" in sampling else training
    )


@node("RescaleCFG", category="model", runs_early=True)
def rescale_cfg(model: Model, multiplier: Fraction = 0.7) -> Model:
    """Keep strong guidance from overexposing the picture."""
    return replace(model, cfg_rescale=multiplier)


@node("FreeU_V2", category="model", runs_early=True)
def free_u_v2(model: Model, b1: Strength = 1.3, b2: Strength = 1.4, s1: Strength = 0.9, s2: Strength = 0.2) -> Model:
    """Weigh the UNet's own features (b) against its skip connections (s), in its two deepest widths."""
    return replace(model, free_u=FreeU((b1, b2), (s1, s2)))


@node("FreeU", category="model", runs_early=True)
def free_u(model: Model, b1: Strength = 1.1, b2: Strength = 1.2, s1: Strength = 0.9, s2: Strength = 0.2) -> Model:
    """Its first version, which strengthens all of the picture alike."""
    return replace(model, free_u=FreeU((b1, b2), (s1, s2), follows_structure=False))


@node("DifferentialDiffusion", category="model", runs_early=True)
def differential_diffusion(model: Model, strength: Fraction = 1.0) -> Model:
    """Read a soft noise mask as how much each place may change."""
    return replace(model, mask_hardness=strength or 1)  # ComfyUI takes 0 for 1
