import gc
import os

import flow_standins
import numpy as np
import pytest
import standins
import torch
from hypothesis import settings
from PIL import Image
from servers import Server, until

import latentloom

gc.set_threshold(100_000)  # as the command line does: torch and diffusers leave a great many objects to walk
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.register_profile("long", deadline=None, max_examples=3000, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LATENTLOOM_")]:
            patch.delenv(name)
        patch.setenv("LATENTLOOM_DATA", str(tmp_path_factory.mktemp("default-data")))
        yield


@pytest.fixture(scope="module", params=["0", "1"], ids=["default", "tuned"])
def each_cuda_path(request):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LATENTLOOM_TUNED_CUDA", request.param)
        yield


@pytest.fixture(scope="session")
def tiny_weights():
    return standins.tiny_checkpoint()


@pytest.fixture(scope="session")
def models(tmp_path_factory, tiny_weights):
    folder = tmp_path_factory.mktemp("models")
    standins.write(tiny_weights, folder / "checkpoints" / "tiny.safetensors")
    standins.write({"emb_params": standins.weight("embedding", (3, 64))}, folder / "embeddings/styles/ink.safetensors")
    return folder


@pytest.fixture(scope="session")
def toolbox(tmp_path_factory, tiny_weights):
    """One of every kind of model."""
    folder = tmp_path_factory.mktemp("toolbox")
    for name, tensors in {
        "checkpoints/tiny": tiny_weights,
        "checkpoints/other": standins.tiny_checkpoint("other"),
        "checkpoints/inpaint": standins.taking(9, tiny_weights),
        "checkpoints/edit": standins.taking(8, tiny_weights),
        "checkpoints/xl": standins.tiny_checkpoint(layout="sdxl"),
        "checkpoints/sd2": standins.tiny_open_clip_checkpoint(is_refiner=False),
        "checkpoints/refiner": standins.tiny_open_clip_checkpoint(is_refiner=True),
        "loras/lora": standins.tiny("lora"),
        "loras/other": standins.tiny("lora", "other"),
        "controlnet/control": standins.tiny("controlnet"),
    }.items():
        standins.write(tensors, folder / f"{name}.safetensors")
    return folder


@pytest.fixture
def studio(tmp_path, toolbox):
    return latentloom.Session(models=toolbox, data=tmp_path / "data", device="cpu", precision="fp32")


@pytest.fixture
def session(tmp_path, models):
    return latentloom.Session(models=models, data=tmp_path / "data", device="cpu", precision="fp32")


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, models):
    with Server(tmp_path_factory.mktemp("server"), "--models", models) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """Idle, with an empty history."""
    yield shared_server
    shared_server.post("/queue", {"clear": True})
    shared_server.post("/interrupt")
    until(lambda: not shared_server.post("/v1/queue/resume").json["running"])
    shared_server.post("/history", {"clear": True})


@pytest.fixture
def own_server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def flow_models(tmp_path_factory):
    flow_standins.write_tiny(folder := tmp_path_factory.mktemp("flow"))
    return folder


@pytest.fixture
def flow(tmp_path, flow_models):
    """A session with every flow family, and a picture whose transparent part is a mask."""
    pixels = np.random.default_rng(0).integers(0, 256, (64, 96, 4), np.uint8)
    pixels[..., 3], pixels[10:45, 21:60, 3] = 255, 0
    (tmp_path / "input").mkdir()
    Image.fromarray(pixels).save(tmp_path / "input" / "picture.png")
    return latentloom.Session(models=flow_models, data=tmp_path, device="cpu", precision="fp32")
