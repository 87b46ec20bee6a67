"""Full-size runs against what ComfyUI gave on a CPU in float32. `make parity` runs them."""

import shutil

import numpy as np
import pytest
from full_size import PARITY, provide
from helpers import relative_error
from PIL import Image
from safetensors.numpy import load_file

import latentloom
from latentloom.engine.outputs import path_of

pytestmark = pytest.mark.parity


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    data = tmp_path_factory.mktemp("parity")
    shutil.copytree(PARITY / "inputs", data / "input")
    yield latentloom.Session(data=data, device="cpu", precision="fp32")
    shutil.rmtree(data)


@pytest.mark.parametrize("case", sorted(path.stem for path in PARITY.glob("cases/*.json")))
def test_result_is_comfyuis(full_size, case):
    provide((PARITY / "cases" / f"{case}.json").read_text(encoding="utf-8"), full_size.settings.models)
    program, expected = (
        full_size.validate(PARITY / "cases" / f"{case}.json"),
        np.load(PARITY / "expected" / f"{case}.npy"),
    )
    (saved,) = full_size.execute(program).values()
    paths = [path_of(program.folders, file) for file in saved.files]
    if saved.kind == "latents":
        assert relative_error(load_file(paths[0])["latent_tensor"], expected) < 5e-4
    else:  # ComfyUI cuts off fractions of a level where we round them
        assert np.abs(np.stack([Image.open(path) for path in paths]).astype(int) - expected).max() <= 1
