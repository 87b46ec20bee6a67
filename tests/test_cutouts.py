"""Inpainting a picture of any size."""

import numpy as np
import pytest
from helpers import IMG2IMG, ROOT
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from latentloom import NodeFailed
from latentloom.nodes.cutouts import image_cutout, image_paste_cutout

SMALL = {"checkpoint": "tiny.safetensors", "steps": 1, "megapixels": 0.01}


@st.composite
def masks(draw):
    mask = np.zeros((1, draw(st.integers(1, 400)), draw(st.integers(1, 400))), np.float32)
    for _ in range(draw(st.integers(1, 2))):
        top, left = (draw(st.integers(0, side - 1)) for side in mask.shape[1:])
        mask[:, top : top + draw(st.integers(1, 90)), left : left + draw(st.integers(1, 90))] = 1
    return mask


@given(masks(), st.sampled_from([0.01, 0.05, 1]))
def test_all_that_is_masked_is_repainted_and_nothing_else(mask, megapixels):
    image = np.random.default_rng(0).random((*mask.shape, 3), np.float32)
    part, part_mask, cutout = image_cutout.function(image, mask, megapixels)
    assert part.shape[:3] == part_mask.shape and not part.shape[1] % 16 and not part.shape[2] % 16
    assert np.prod(cutout.painted_size) < 1.1 * megapixels * 1024**2 and part_mask.max() == 1
    result = image_paste_cutout.function(np.zeros_like(part), cutout)
    assert np.array_equal(result, image * (1 - mask[..., None]))
    if mask.size <= megapixels * 1024**2:
        assert cutout.painted_size == mask.shape[1:]


def test_a_shrunk_cutout_comes_back_in_its_place():
    rows, columns = np.mgrid[:901, :1203].astype(np.float32)
    image, mask = np.stack([rows / 901, columns / 1203, rows * 0], -1)[None], np.zeros((1, 901, 1203), np.float32)
    mask[:, 500:700, 800:1100] = 1
    part, _, cutout = image_cutout.function(image, mask, 0.05)
    assert cutout.opacity.shape == (1, 400, 600) and part.shape == (1, 192, 288, 3)
    assert np.abs(image_paste_cutout.function(part, cutout) - image).max() < 0.002


def test_the_templates_take_a_large_photo(session):
    pixels = np.random.default_rng(0).integers(0, 256, (1511, 2015, 4), np.uint8)
    pixels[..., 3], pixels[700:1000, 300:555, 3] = 255, 0
    (result,) = session.run(ROOT / "workflows" / "inpaint.json", image=Image.fromarray(pixels), **SMALL)
    assert np.array_equal((np.asarray(result) != pixels[..., :3]).any(-1), pixels[..., 3] == 0)
    assert session.run(IMG2IMG, image=Image.fromarray(pixels), **SMALL)[0].size == (112, 88)


def test_an_empty_mask_is_an_error(session):
    with pytest.raises(NodeFailed, match="the mask is empty"):
        session.run("inpaint", image=Image.new("RGB", (64, 64)), **SMALL)
