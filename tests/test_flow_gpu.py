"""The flow families on a GPU, whole and streamed, against the CPU in float32."""

import flow_standins
import pytest
import standins
from flow_graphs import graph, latent, with_lora
from helpers import relative_error
from safetensors.numpy import load_file

from latentloom import Session

pytestmark = pytest.mark.usefixtures("each_cuda_path")
SETTINGS = {
    "fp32": ({"precision": "fp32"}, "default", 5e-4),
    "half": ({}, "default", 0.05),
    "fp8": ({}, "fp8_e4m3fn", 0.05),
    "streamed": ({"model_memory": 2_000_000}, "default", 0.05),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", ["sd35", "dev", "klein", "z"])
def test_a_gpu_gives_what_the_cpu_gives(flow, flow_models, tmp_path, name, setting):
    options, storage, tolerance = SETTINGS[setting]
    shapes = {
        key: value.shape for key, value in load_file(flow_models / f"diffusion_models/{name}.safetensors").items()
    }
    standins.write(flow_standins.lora(shapes)[0], flow_models / "loras/on-gpu.safetensors")
    workflow = graph(name, 2, **with_lora("on-gpu"), unet={"weight_dtype": storage}, sampler={"model": ["lora", 0]})
    gpu = Session(models=flow_models, data=tmp_path / "gpu", device="cuda", **options)
    assert relative_error(latent(gpu, workflow), latent(flow, workflow)) < tolerance
