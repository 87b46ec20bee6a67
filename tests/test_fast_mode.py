import numpy as np
import pytest
import torch
from documents import template, with_nodes
from helpers import SMALL, TXT2IMG, picture

import latentloom
from latentloom.diffusion.fused.unet import Conditioned
from latentloom.diffusion.shortcuts import Forecast, Forecasts


@pytest.fixture
def descents(monkeypatch):
    counted, descent = [], Conditioned.descent
    monkeypatch.setattr(
        Conditioned, "descent", lambda *given: counted.append(type(given[0]).__name__) or descent(*given)
    )
    return counted


@pytest.fixture
def hurried(studio):
    return latentloom.Session(models=studio.settings.models, data=studio.settings.data, precision="fp32", fast=True)


def test_features_that_follow_the_latent_are_guessed_exactly():
    start, speed = torch.randn(2, 2, 3, 3, 4, generator=torch.manual_seed(0))
    forecast, guessed = Forecast(deep_every=3), []
    for number, time in enumerate([0, 1, 1.5, 2.5, 3, 3.2, 5, 6]):
        x = start + speed * torch.tensor([time, time**0.9])[:, None, None, None]
        features = torch.cat([3 * x + 1, -x])
        if (guess := forecast.guess(x)) is None:
            forecast.learn(x, features)
        else:
            guessed.append(number)
            assert torch.allclose(guess, features, atol=1e-4)
    assert guessed == [2, 3, 5, 6]


@pytest.mark.parametrize("name", ["tiny", "xl", "inpaint"])
def test_a_shallow_pass_is_exact_when_its_guess_is(studio, hurried, monkeypatch, name):
    """The features are taken from a plain run of the same job."""
    seen, inputs = [], {"checkpoint": f"{name}.safetensors", "steps": 4}
    monkeypatch.setattr(Forecast, "guess", lambda self, x: None)
    monkeypatch.setattr(Forecast, "learn", lambda self, x, deep: seen.append(deep))
    plain = picture(hurried, **inputs)
    monkeypatch.setattr(Forecast, "guess", lambda self, x: seen.pop(0))
    assert np.array_equal(picture(hurried, **inputs, cfg=7.000000001), plain)
    assert not seen


@pytest.mark.parametrize(("sampler", "deep"), [("euler", 4), ("dpmpp_2m", 4), ("euler_ancestral", 6), ("lcm", 6)])
def test_fast_is_part_of_the_key_and_skips_the_deep_layers(studio, hurried, descents, sampler, deep):
    plain = picture(studio, steps=10, sampler=sampler)
    assert len(descents) == 10
    assert not np.array_equal(picture(hurried, steps=10, sampler=sampler), plain)
    assert len(descents) == 10 + deep


def test_the_node_does_what_the_setting_does(studio, hurried):
    nodes = {"fast": ("FastMode", {"model": ("checkpoint", "model")}), "sampler": ("", {"model": ("fast", 0)})}
    (by_node,) = studio.run(with_nodes(template("txt2img"), **nodes), **SMALL | {"steps": 5})
    assert np.array_equal(by_node, *hurried.run(TXT2IMG, **SMALL | {"steps": 5}))


def test_a_controlnet_skips_its_deep_layers_too(hurried, descents, tmp_path):
    (hint,) = hurried.run(TXT2IMG, **SMALL | {"steps": 1})
    inputs = {"checkpoint": "tiny.safetensors", "controlnet": "control.safetensors", "width": 64, "height": 64}
    hurried.run(template("controlnet"), **inputs, image=hint, steps=4)
    assert descents.count("ControlNet") == 2


def test_a_batch_that_sat_out_a_step_guesses_nothing_from_before():
    forecasts = Forecasts(3)
    first = forecasts.of("plain", 900)
    assert forecasts.of("plain", 800) is forecasts.of("plain", 800) is first
    forecasts.of("steered", 700)
    assert forecasts.of("plain", 600) is not first
