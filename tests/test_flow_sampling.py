"""Samplers in their flow form, the fast paths, the templates, and mistakes with the flow families."""

import json
import math

import flow_standins
import numpy as np
import pytest
import standins
import torch
from flow_graphs import encoders, graph, latent, with_lora
from helpers import ROOT, relative_error
from hypothesis import given
from hypothesis import strategies as st

from latentloom import LatentloomError, Session
from latentloom.diffusion import previews, strassen
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.noise import noise_source
from latentloom.diffusion.noise_levels import levels_of
from latentloom.diffusion.patch_tokens import latent_of, padded, tokens_of
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import SCHEDULES, flux2, sigmas_for
from latentloom.diffusion.stored import Stored
from latentloom.diffusion.transformer_pass import Stack
from latentloom.diffusion.values import Training
from latentloom.nodes.catalogue import CATALOGUE
from latentloom.nodes.flow import flux_kontext_image_scale

ONE_OF_EACH = ("sd35", "schnell", "klein", "z")
TEMPLATES = {
    "flux-dev": "dev",
    "flux-fill": "fill",
    "flux-kontext": "dev",
    "flux2-klein": "klein",
    "flux2-klein-edit": "klein",
    "z-image": "z",
    "z-image-turbo": "z",
    "flux-schnell": "schnell",
    "sd3": "sd35",
}


class Gaussian:
    """The ideal denoiser of a flow model whose pictures are normal, with this mean and deviation."""

    mean, deviation, levels = 1.0, 0.5, levels_of(Training("flow"))

    def __call__(self, x, sigma):
        signal = (1 - sigma) * self.deviation
        self.unguided = self.mean + signal * self.deviation / (signal**2 + sigma**2) * (x - (1 - sigma) * self.mean)
        return self.unguided


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler_finds_a_flow_models_distribution(name):
    method, sigmas = SAMPLERS[name], np.float32(sigmas_for("simple", Gaussian.levels, 50, 1)).tolist()
    x = torch.randn(1, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    *_, result = method.run_for(True)(Gaussian(), x, sigmas, noise_source(method.noise, x, sigmas, 1))
    assert result.mean() == pytest.approx(Gaussian.mean, abs=0.04)
    # LCM takes each guess for a sample, and the other, as in ComfyUI, mixes the guesses from two sigmas.
    is_biased = name in ("lcm", "dpmpp_2s_ancestral_cfg_pp")
    assert result.std() == pytest.approx(Gaussian.deviation, abs=0.2 if is_biased else 0.05)


@given(st.sampled_from(sorted(SCHEDULES)), st.floats(0.3, 30), st.integers(1, 60))
def test_a_flow_schedule_falls_from_at_most_one_to_zero(schedule, shift, steps):
    for sigmas in (
        sigmas_for(schedule, levels_of(Training("flow", shift=shift)), steps, 1),
        flux2(steps, int(300 * shift)),
    ):
        assert sigmas == sorted(sigmas, reverse=True)
        assert sigmas[0] <= 1 and sigmas[-2] > sigmas[-1] == 0


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 2), st.booleans())
def test_a_latent_comes_back_from_its_tokens(height, width, patch, channels_last):
    x = torch.arange(6.0 * height * width).view(2, 3, height, width)
    tokens, size = (
        tokens_of(padded(x, patch), patch, channels_last),
        (math.ceil(height / patch), math.ceil(width / patch)),
    )
    assert tokens.shape == (2, math.prod(size), 3 * patch**2)
    assert torch.equal(latent_of(tokens, size, patch, channels_last)[..., :height, :width], x)


@given(*[st.integers(1, 6).map(lambda n: 2 * n)] * 3)
def test_strassens_product_is_the_usual_one(rows, inner, outer):
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(shape, generator=generator) for shape in ((2, rows, inner), (outer, inner)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strassen, "ROWS_PER_PIECE", 4)
        assert relative_error(strassen.linear(x, Stored(weight)), x @ weight.T) < 1e-5


def test_later_blocks_are_skipped_only_while_the_first_does_much_the_same():
    calls, stack = [], Stack(tolerance=0.1)

    def later(image, text):
        calls.append(image.item())
        return text, image + 100 * len(calls)

    results = [
        stack([lambda image, text: (text, 2 * image), later], torch.tensor(float(x)), None) for x in (16, 17, 18, 19)
    ]
    assert calls == [32, 36]  # 18 is near 17, but not near the last whole pass
    assert results == [132, 134, 236, 238]


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_fast_mode_and_half_precision_stay_near(flow, flow_models, tmp_path, name):
    def run(session, steps, tolerance):
        fast = ("FastMode", {"model": ["unet", 0], "tolerance": tolerance})
        small = {"width": 32, "height": 32}
        return latent(session, graph(name, steps=steps, fast=fast, canvas=small, sampler={"model": ["fast", 0]}))

    half = Session(models=flow_models, data=tmp_path / "half", device="cpu", precision="bf16")
    assert 1e-4 < relative_error(run(flow, 4, 1), run(flow, 4, 0)) < 0.5
    assert 1e-4 < relative_error(run(half, 1, 0), run(flow, 1, 0)) < 0.05


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_names_files_of_the_catalogue_and_runs(flow, template):
    document = json.loads((ROOT / "workflows" / f"{template}.json").read_bytes())
    named = {
        value for node in document["nodes"].values() for value in map(str, node["inputs"].values()) if ".safe" in value
    }
    assert named and named <= {name for offers in CATALOGUE.values() for name in offers}
    tiny, nodes = graph(TEMPLATES[template]), document["nodes"]
    for key, own in (("model", "unet"), ("encoder", "clip"), ("vae", "vae")):
        nodes[key] = {"type": tiny[own]["class_type"], "inputs": tiny[own]["inputs"]}
    if "scaled" in nodes:  # a megapixel takes too long
        nodes["scaled"] = {"type": "ImageScaleBy", "inputs": {"image": nodes["scaled"]["inputs"]["image"]}}
    text = json.dumps(document)
    for key, output in (("model", "model"), ("encoder", "clip"), ("vae", "vae")):
        text = text.replace(f'"checkpoint", "output": "{output}"', f'"{key}"')
    values = {"image": "picture.png"} if "picture" in nodes else {"width": 96, "height": 64}
    document = json.loads(text)
    document["inputs"].pop("megapixels", None)
    (picture,) = flow.run(document, steps=1, **values)
    assert picture.size == (96, 64)


def test_kontexts_sizes():
    shapes = [
        flux_kontext_image_scale.function(np.zeros((1, *size, 3), np.float32)).shape[1:3] for size in ((20, 30), (9, 1))
    ]
    assert shapes == [(832, 1248), (1568, 672)]


def test_any_blank_canvas_suits_any_family(flow):
    older = ("EmptyLatentImage", {"width": 96, "height": 64})
    assert np.array_equal(latent(flow, graph("klein", steps=1, canvas=older)), latent(flow, graph("klein", steps=1)))


def test_a_preview_shows_the_strongest_pattern():
    rng = np.random.default_rng(0)
    pattern = rng.normal(size=(8, 8))
    shown = previews.preview(
        FAMILIES["FLUX.2"], rng.normal(size=(128, 1, 1)) * pattern + rng.normal(0, 0.1, (128, 8, 8))
    )
    assert abs(np.corrcoef(shown.mean(2).flat, pattern.flat)[0, 1]) > 0.99


SHOWN = ("ReferenceLatent", {"conditioning": ["positive", 0], "latent": ["encoded", 0]})
SKIP = ("CLIPSetLastLayer", {"clip": ["clip", 0], "stop_at_clip_layer": -2})
NET = {
    "net": ("ControlNetLoader", {"control_net_name": "stability.safetensors"}),
    "sampler": {"positive": ["steered", 0]},
}
STEERED = {"control_net": ["net", 0], "image": ["picture", 0]}
WITH_VAE = STEERED | {"positive": ["positive", 0], "negative": ["negative", 0], "vae": ["vae", 0]}
MISTAKES = {
    "from a Z-Image text encoder.*FLUX.2": graph("klein", clip=encoders("lumina2", "qwen")),
    "clip_g.safetensors is clip_g, but FLUX.1 takes clip_l, t5xxl": graph("dev", clip=encoders("flux", "t5", "clip_g")),
    "t5xxl and t5.safetensors is t5xxl": graph("sd3", clip=encoders("sd3", "t5", "t5")),
    "takes 128 channels, but the latent has 16": graph(
        "klein", vae={"vae_name": "ae.safetensors"}, sampler={"latent_image": ["encoded", 0]}
    ),
    "cannot be shown a ReferenceLatent": graph("z", shown=SHOWN, sampler={"positive": ["shown", 0]}),
    "pass the prompt through InpaintModelConditioning": graph("fill"),
    "FreeU changes a UNet's": graph("z", free=("FreeU_V2", {"model": ["unet", 0]}), sampler={"model": ["free", 0]}),
    "remove CLIPSetLastLayer": graph("z", skip=SKIP, positive={"clip": ["skip", 0]}),
    "at most 384 pixels a side": graph("sd3", canvas={"width": 400}),
    "over the limit of 4,096": graph("z", positive={"text": "fox " * 5000}),
    "is a LoRA for Z-Image.*dev.safetensors": graph("dev", **with_lora("wrong"), sampler={"model": ["lora", 0]}),
    "needs the VAE": graph("sd3", **NET, steered=("ControlNetApply", STEERED | {"conditioning": ["positive", 0]})),
    "SD3 model 64 wide": graph("sd3", **NET, steered=("ControlNetApplySD3", WITH_VAE)),
    "lie between 0 and 1": graph(
        "z",
        sigmas=("AlignYourStepsScheduler", {}),
        euler=("KSamplerSelect", {}),
        sampler=(
            "SamplerCustom",
            {"model": ["unet", 0], "positive": ["positive", 0], "negative": ["negative", 0]}
            | {"sampler": ["euler", 0], "sigmas": ["sigmas", 0], "latent_image": ["canvas", 0]},
        ),
    ),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(flow, flow_models, words):
    standins.write(flow_standins.lora(flow_standins.z_image())[0], flow_models / "loras/wrong.safetensors")
    standins.write(
        flow_standins.filled(flow_standins.sd35_controlnet(64)), flow_models / "controlnet/stability.safetensors"
    )
    with pytest.raises(LatentloomError, match=words):
        latent(flow, MISTAKES[words])
