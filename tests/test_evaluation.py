import numpy as np
import pytest
import scipy.linalg
import torch
import transformers
import viewers
from helpers import api
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from latentloom import NodeFailed
from latentloom.diffusion import metrics
from latentloom.engine.outputs import path_of
from latentloom.nodes.evaluation import psnr, ssim


def noise(seed, *shape):
    return np.random.default_rng(seed).random(shape, np.float32)


def measured(session, kind, inputs, **values):
    workflow = api(
        a=("LoadDataset", {"folder": "a"}),
        b=("LoadDataset", {"folder": "b"}),
        A=("DatasetImages", {"dataset": ["a", 0], "side": 32}),
        B=("DatasetImages", {"dataset": ["b", 0], "side": 32}),
        metric=(kind, inputs),
        save=("SaveText", {"text": ["metric", 1]}),
    )
    program = session.validate(workflow, {f"metric.{name}": value for name, value in values.items()})
    label, _, value = (
        path_of(program.folders, session.execute(program)["save"].files[0]).read_text("utf-8").rpartition(":")
    )
    return label, float(value)


@pytest.fixture
def sets(session):
    for name, brightness in (("a", 255), ("b", 60)):
        (folder := session.settings.data / "input" / name).mkdir(parents=True)
        for index in range(18):
            Image.fromarray((noise(index, 32, 32, 3) * brightness).astype(np.uint8)).save(folder / f"{index}.png")
    return session.settings.data / "input"


@given(st.integers(0, 99))
def test_the_frechet_distance_is_the_formulas(seed):
    first, second = noise(seed, 40, 6), noise(seed + 1, 30, 6) ** 2
    one, other = np.cov(first.T), np.cov(second.T)
    expected = np.square(first.mean(0) - second.mean(0)).sum() + np.trace(
        one + other - 2 * scipy.linalg.sqrtm(one @ other)
    )
    assert metrics.frechet_distance(torch.tensor(first), torch.tensor(second)) == pytest.approx(expected.real, rel=1e-4)


def test_a_distance_says_whose_features_it_used(session, sets, tmp_path):
    model = viewers.dino(tmp_path / "dino")
    (label, same), (_, other) = (
        measured(session, "FrechetDistance", {"images": ["A", 0], "reference_dataset": [name, 0]}, model_name=model)
        for name in "ab"
    )
    assert label == "Fréchet distance on dino features (not FID), 18 pictures against 18"
    assert same == 0 and other > 1


def test_the_clip_score_is_the_models_own_logit(session, sets, tmp_path):
    folder, pictures = viewers.clip(tmp_path / "clip"), [Image.open(path) for path in (sets / "a").iterdir()]
    model, processor = (
        transformers.CLIPModel.from_pretrained(folder),
        transformers.CLIPProcessor.from_pretrained(folder),
    )
    expected = {}
    for prompt in ("a cat", "grey noise", "a red sky at night"):
        logits = model(**processor(images=pictures, text=[prompt], return_tensors="pt")).logits_per_image
        expected[prompt] = (100 * logits / model.logit_scale.exp()).clamp(min=0).mean().item()
        _, score = measured(session, "CLIPScore", {"images": ["A", 0], "prompt": prompt}, model_name=folder)
        assert score == pytest.approx(expected[prompt], abs=0.01)
    assert max(expected.values()) > 0.1
    with pytest.raises(NodeFailed, match="has 82 tokens, and clip reads only 77"):
        measured(session, "CLIPScore", {"images": ["A", 0], "prompt": "cat " * 80}, model_name=folder)
    with pytest.raises(NodeFailed, match="dino cannot be used here"):
        measured(
            session, "CLIPScore", {"images": ["A", 0], "prompt": "cat"}, model_name=viewers.dino(tmp_path / "dino")
        )


def test_psnr_and_ssim_are_the_papers():
    reference = gaussian_filter(noise(0, 1, 40, 50, 3), 1, axes=(1, 2))
    images = reference + (noise(1, 2, 40, 50, 3) - 0.5) * np.float32([0.05, 0.2])[:, None, None, None]
    errors = np.square(images - reference).mean((1, 2, 3))
    assert psnr.function(images, reference)[0] == pytest.approx(np.mean(-10 * np.log10(errors)), abs=1e-3)

    def local(values):
        return gaussian_filter(values.astype(float), 1.5, radius=5, axes=(1, 2))[:, 5:-5, 5:-5]

    x, y = local(images), local(reference)
    spreads, together = local(images**2) - x**2 + local(reference**2) - y**2, local(images * reference) - x * y
    expected = (2 * x * y + 1e-4) * (2 * together + 9e-4) / (x**2 + y**2 + 1e-4) / (spreads + 9e-4)
    assert ssim.function(images, reference)[0] == pytest.approx(expected.mean(), abs=1e-4)
    with_alpha = [np.pad(one, [(0, 0)] * 3 + [(0, 1)], constant_values=1) for one in (images, reference)]
    assert ssim.function(*with_alpha) == ssim.function(images, reference)
    with pytest.raises(ValueError, match="do not pair up: 1 of 50×40×3 against 2 of"):
        psnr.function(reference, images)
