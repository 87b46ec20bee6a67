"""What SD3, FLUX and Z-Image need beyond the other families: their shifts, guidance and pictures to edit."""

from dataclasses import replace
from typing import Annotated, Literal

from latentloom.diffusion import schedules
from latentloom.diffusion.families import flux
from latentloom.diffusion.values import Conditioning, Latent, Model, ModelError, Sigmas, Training
from latentloom.engine.inputs import Float
from latentloom.engine.node import node
from latentloom.nodes.latent import Size
from latentloom.nodes.scaling import image_scale
from latentloom.nodes.types import Cfg, Image, Side, Steps

Shift = Annotated[float, Float(0.01, 100, step=0.01)]
Exponent = Annotated[float, Float(0, 100, step=0.01)]

PIXELS_PER_TOKEN = 16 * 16
LARGEST_EXPONENT = 15  # beyond it, float32 cannot tell a schedule's sigmas from 1
# Kontext was trained at these sizes, either way up.
KONTEXT_SIZES = (
    (672, 1568), (688, 1504), (720, 1456), (752, 1392), (800, 1328), (832, 1248),
    (880, 1184), (944, 1104), (1024, 1024),
)  # fmt: skip


@node("ModelSamplingSD3", category="model", runs_early=True)
def model_sampling_sd3(model: Model, shift: Shift = 3.0) -> Model:
    """Shift a flow model's schedule. The higher the shift, the more of the steps go to the picture's layout."""
    return replace(model, training=Training("flow", shift=shift))


@node("ModelSamplingAuraFlow", category="model", runs_early=True)
def model_sampling_aura_flow(model: Model, shift: Shift = 1.73, sampling: Literal["flow"] | None = None) -> Model:
    """The same, under the name that Z-Image's workflows use."""
    return model_sampling_sd3.function(model, shift)


@node("ModelSamplingFlux", category="model", runs_early=True)
def model_sampling_flux(
    model: Model, max_shift: Exponent = 1.15, base_shift: Exponent = 0.5, width: Size = 1024, height: Size = 1024
) -> Model:
    """Shift by the picture's area: by e to the `base_shift` at 256×256, and to the `max_shift` at 1024×1024."""
    exponent = base_shift + (max_shift - base_shift) * (width * height / PIXELS_PER_TOKEN - 256) / (4096 - 256)
    if abs(exponent) > LARGEST_EXPONENT:
        raise ModelError(f"at {width}×{height} these give a shift of e to the {exponent:.1f}, which leaves no schedule")
    return replace(model, training=flux.shifted_by(exponent))


@node("Flux2Scheduler", category="custom sampling")
def flux2_scheduler(steps: Steps = 20, width: Side = 1024, height: Side = 1024) -> Sigmas:
    """FLUX.2's own schedule, which depends on the picture's area and on the number of steps."""
    return Sigmas(tuple(schedules.flux2(steps, round(width * height / PIXELS_PER_TOKEN))))


@node("FluxGuidance", category="conditioning")
def flux_guidance(conditioning: Conditioning, guidance: Cfg = 3.5) -> Conditioning:
    """The guidance that FLUX.1 dev and its variants imitate in one pass. Other models have no input for it."""
    return conditioning.changed(guidance=guidance)


@node("ReferenceLatent", category="conditioning")
def reference_latent(conditioning: Conditioning, latent: Latent | None = None) -> Conditioning:
    """Show FLUX.1 Kontext or FLUX.2 a picture to edit or to draw on. Chain several for more."""
    added = () if latent is None else (latent.samples,)
    return Conditioning(tuple(replace(cue, pictures=cue.pictures + added) for cue in conditioning.cues))


@node("FluxKontextImageScale", category="scaling")
def flux_kontext_image_scale(image: Image) -> Image:
    """Resize and crop to the size of the nearest shape that Kontext was trained at."""
    sizes = sorted({size[::turn] for size in KONTEXT_SIZES for turn in (1, -1)})
    width, height = min(sizes, key=lambda size: abs(size[0] / size[1] - image.shape[2] / image.shape[1]))
    return image_scale.function(image, "lanczos", width, height, "center")
