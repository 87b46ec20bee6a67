"""The mathematics, against independent references."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import EulerDiscreteScheduler, UNet2DConditionModel
from gaussian import BETAS, LEVELS
from helpers import relative_error
from hypothesis import given
from hypothesis import strategies as st

from latentloom.diffusion import checkpoint, device, networks, prompt, text, tuning
from latentloom.diffusion.cpu import attention, packed, widening, winograd
from latentloom.diffusion.denoiser import GuidedDenoiser
from latentloom.diffusion.fused.kernels import Kernels
from latentloom.diffusion.fused.unet import Steering
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.sampling import sample
from latentloom.diffusion.tokenizer import END, START, token_ids
from latentloom.diffusion.values import (
    Conditioning,
    Cue,
    Guider,
    Latent,
    ModelError,
    Noise,
    Sampler,
    Sampling,
    Sigmas,
    Training,
)


@pytest.fixture(scope="module")
def tiny(models):
    return checkpoint.describe(models / "checkpoints" / "tiny.safetensors")


@pytest.fixture(scope="module")
def residency():
    return Residency(device.choose("cpu", "fp32"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("prediction", "name"), [("eps", "epsilon"), ("v", "v_prediction")])
@pytest.mark.parametrize("windows", [(1, 1), (2, 1), (1, 5)])
def test_guidance_is_a_plain_unets(tiny, residency, prediction, name, windows):
    model, unet = replace(tiny[0], training=Training(prediction)), networks.load(tiny[0].network).float()
    contexts, x = [torch.randn(1, 77 * count, 64) for count in windows], torch.randn(2, 4, 9, 7) * 14
    scheduler = EulerDiscreteScheduler(**BETAS, prediction_type=name)
    scheduler.set_timesteps(5)
    toward, away = (unet(scheduler.scale_model_input(x, 999.0), 999, c.expand(2, -1, -1)).sample for c in contexts)
    expected = scheduler.step(away + 7 * (toward - away), 999.0, x).pred_original_sample
    prompts = tuple(Conditioning((Cue("SD 1.x", context.numpy()),)) for context in contexts)
    denoise = GuidedDenoiser(residency, Guider(model, prompts, (7,)), Latent(x.numpy()))
    assert relative_error(denoise(x, LEVELS.highest), expected) < 1e-4


@given(st.integers(1, 3), st.integers(1, 50), st.integers(1, 50), st.sampled_from([(64, 64), (96, 70), (1300, 100)]))
def test_winograd_is_a_convolution(batch, height, width, channels):
    layer, x = (
        torch.nn.Conv2d(*channels, 3, padding=1).requires_grad_(False),
        torch.randn(batch, channels[0], height, width),
    )
    assert relative_error(winograd.swap(layer)(x), layer(x)) < 1e-5


@given(st.integers(1, 20), st.sampled_from([(4, 4), (1300, 900), (17000, 130)]), st.booleans(), st.booleans())
def test_widened_layers_compute_in_float32(side, widths, has_bias, is_convolution):
    layer = torch.nn.Conv2d(*widths, 1, bias=has_bias) if is_convolution else torch.nn.Linear(*widths, has_bias)
    x = torch.randn(2, widths[0], side, 3) if is_convolution else torch.randn(2, side, widths[0])
    widened = widening.swap(layer.half().requires_grad_(False))
    assert relative_error(widened(x), layer.float()(x)) < 1e-5


@given(st.integers(1, 5), st.integers(1, 700), st.sampled_from([1, 77, 5000]))
def test_blocked_attention_is_attention(heads, queries, keys):
    query, key, value = torch.randn(heads, queries, 8), torch.randn(heads, keys, 8), torch.randn(heads, keys, 8)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, scale=1)
    assert relative_error(attention.attend(query, key, value), expected) < 1e-5


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("part", [0, 2])
def test_packed_networks_compute_what_plain_ones_do(tiny, part, dtype):
    if dtype == torch.bfloat16 and not device.cpu_has_bfloat16():
        pytest.skip("this processor has no bfloat16 instructions")
    plain, x, context = networks.load(tiny[part].network).float(), torch.randn(2, 4, 9, 7), torch.randn(2, 77, 64)
    tuning.replace_layers(tuned := copy.deepcopy(plain), lambda layer: packed.swap(layer, dtype), dtype)
    tuned = tuning.fused(tuned, attention.BlockedKernels())

    with torch.inference_mode():
        expected = (plain.decode(x) if part else plain(x, 500, context)).sample
        got = tuned.decode(x.to(dtype)).sample if part else unet_output(tuned, x.to(dtype), 500, context.to(dtype))
    assert relative_error(got.float(), expected) < (1e-4 if dtype == torch.float32 else 0.05)


def unet_output(unet, x, timestep, context):
    output, _ = unet(x.permute(0, 2, 3, 1), timestep, unet.read(context, {}), Steering(), None)
    return output.permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("features", "expected"),
    [({"avx2": True}, torch.float32), ({"avx512_f": True}, torch.float32), ({"avx512_bf16": True}, torch.bfloat16)],
)
def test_bfloat16_is_chosen_only_with_its_instructions(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    assert device.choose("cpu", "auto").precision == expected


def test_rising_sigmas_are_refused_only_by_samplers_with_a_brownian_path(tiny, residency):
    def run(name):
        guider = Guider(tiny[0], (Conditioning((Cue("SD 1.x", np.ones((1, 77, 64), np.float32)),)),) * 2, (1,))
        latent = Latent(np.ones((1, 4, 8, 8), np.float32))
        return sample(residency, [Sampling(guider, Sampler(name), Sigmas((0.1, 1, 3)), Noise(0), latent)], lambda *_: 0)

    assert all(np.isfinite(run(name)[0][0].samples).all() for name in ("euler", "dpmpp_2m"))
    with pytest.raises(ValueError, match="dpmpp_2m_sde needs sigmas that fall"):
        run("dpmpp_2m_sde")


def test_token_ids_are_clips():
    assert token_ids("A photo of a cat!") == [320, 1125, 539, 320, 2368, 256]


def test_text_encoding_is_transformers(tiny, residency):
    encoder, ids = networks.load(tiny[1].networks[0]).float(), [START, *token_ids("a red fox")]
    expected = encoder(torch.tensor([ids + [END] * (77 - len(ids))]), position_ids=torch.arange(77)[None])[0]
    assert relative_error(text.encode(residency, tiny[1], "a red fox", None).context, expected) < 1e-5


def test_weights_scale_the_distance_from_the_empty_prompt(tiny, residency):
    empty, plain, weighted = (
        text.encode(residency, tiny[1], words, None).context[0] for words in ("", "a fox", "a (fox:2)")
    )
    assert np.allclose(weighted[2] - empty[2], 2 * (plain[2] - empty[2]), atol=1e-5)
    assert np.allclose(weighted[1], plain[1], atol=1e-5)


@pytest.mark.parametrize(("words", "windows"), [(0, 1), (75, 1), (76, 2), (1000, 14)])
def test_no_word_of_a_long_prompt_is_dropped(tiny, residency, words, windows):
    assert text.encode(residency, tiny[1], "fox " * words, None).context.shape == (1, 77 * windows, 64)


@pytest.mark.parametrize(
    ("written", "spans"),
    [
        ("a ((b)) (c (d):0.5)", [("a ", 1), ("b", 1.21), (" ", 1), ("c ", 0.5), ("d", 0.55)]),
        (r"\(a\) (b\))", [("(a) ", 1), ("b)", 1.1)]),
        ("a) (b:2", [("a) (b:2", 1)]),
        ("(at 10:pm)", [("at 10:pm", 1.1)]),
        ("a (embedding:ink:2), embedding:x/y, b", [("a ", 1), ("ink", 2), (", ", 1), ("x/y", 1), (", b", 1)]),
    ],
)
def test_prompt_syntax(written, spans):
    assert [(span.text, round(span.weight, 6)) for span in prompt.parse(written)] == spans


@given(st.text("xy()\\: ", max_size=40))
def test_any_brackets_keep_every_word(written):
    def letters(words):
        return [letter for letter in words if letter.isalpha()]

    assert letters("".join(span.text for span in prompt.parse(written))) == letters(written)


LEVELS_OF_THREE = {"block_out_channels": (32, 64, 64), "cross_attention_dim": 16, "layers_per_block": 1}
LEVELS_OF_THREE |= {f"{side}_block_types": (f"CrossAttn{side.title()}Block2D",) * 3 for side in ("down", "up")}


@pytest.mark.parametrize("middle", [None, "UNetMidBlock2D", "UNetMidBlock2DCrossAttn"])
@pytest.mark.parametrize("last_side", [2, 4])
@torch.inference_mode()
def test_distilled_unets_take_an_adapters_features_as_in_diffusers(middle, last_side):
    plain = UNet2DConditionModel(**LEVELS_OF_THREE, mid_block_type=middle).eval()
    x, context = torch.randn(2, 4, 16, 16), torch.randn(2, 5, 16)
    features = [torch.randn(2, width, side, side) for width, side in ((32, 16), (64, 8), (64, 4), (64, last_side))]
    expected = plain(x, 500, context, down_intrablock_additional_residuals=list(features)).sample
    unet, steering = tuning.fused(plain, Kernels()), Steering(features=[one.permute(0, 2, 3, 1) for one in features])
    got, _ = unet(x.permute(0, 2, 3, 1), 500, unet.read(context, {}), steering, None)
    assert relative_error(got.permute(0, 3, 1, 2), expected) < 1e-5


def test_an_option_that_the_passes_lack_is_refused():
    with pytest.raises(ModelError, match="resnet_time_scale_shift=scale_shift"):
        tuning.fused(UNet2DConditionModel(**LEVELS_OF_THREE, resnet_time_scale_shift="scale_shift"), Kernels())
