"""The CUDA path against the CPU's, and at full size against ComfyUI's results. Nothing here needs the network."""

import gc
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from full_size import PARITY, provide
from helpers import relative_error
from safetensors.numpy import load_file
from sampling_jobs import FEATURES, PIXELS, TOLERANCES, changing_jobs, job, on, sampled

import latentloom
from latentloom.diffusion import checkpoint, text, tuning, vae
from latentloom.diffusion.cuda.graphs import Graphs
from latentloom.diffusion.device import Device
from latentloom.diffusion.values import (
    Latent,
)
from latentloom.engine.outputs import path_of

pytestmark = pytest.mark.usefixtures("each_cuda_path")


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("feature", FEATURES)
def test_a_gpu_samples_what_a_cpu_does(toolbox, feature, precision):
    run = job(toolbox, **FEATURES[feature])
    assert relative_error(sampled(on("cuda", precision), run), sampled(on("cpu", "fp32"), run)) < TOLERANCES[precision]


def test_it_works_without_triton(toolbox, monkeypatch):
    monkeypatch.setattr(tuning, "has_triton", lambda target: False)
    run = job(toolbox, control=True)
    assert relative_error(sampled(on("cuda"), run), sampled(on("cpu", "fp32"), run)) < TOLERANCES["fp16"]


def test_no_change_of_size_or_lora_is_stale(toolbox, monkeypatch):
    runs, kept = changing_jobs(toolbox), on("cuda")
    results = [sampled(kept, run) for run in runs]
    monkeypatch.setattr(Graphs, "call", lambda self, function, *arguments: function(*arguments))
    assert all(np.array_equal(result, sampled(on("cuda"), run)) for result, run in zip(results, runs, strict=True))
    assert relative_error(results[1], results[0]) > 0.01 < relative_error(results[2], results[1])


def test_graphs_outlive_their_neighbours_and_free_their_memory(toolbox):
    def used():
        torch.cuda.synchronize()
        return torch.cuda.memory_allocated()

    first, second, runs = on("cuda"), on("cuda"), [job(toolbox), job(toolbox, "xl")]
    sampled(first, runs[0])
    expected = sampled(second, runs[1])
    first.clear()
    gc.collect()
    before = used()
    for side in range(8, 24):  # more shapes than are kept
        sampled(first, replace(runs[0], latent=Latent(np.zeros((1, 4, 8, side), np.float32))))
    first.clear()
    assert used() <= before
    assert np.array_equal(sampled(second, runs[1]), expected)


@pytest.mark.parametrize("feature", [*FEATURES, "uni_pc", "euler_ancestral", "deis", "sa_solver"])
def test_no_step_waits_for_the_gpu(toolbox, monkeypatch, feature):
    def strictly(self, steps):
        yield next(steps)  # which prepares the prompts
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield from steps
        finally:
            torch.cuda.set_sync_debug_mode("default")

    run, residency = job(toolbox, **FEATURES.get(feature, {"sampler": feature})), on("cuda")
    expected = sampled(residency, run)
    monkeypatch.setattr(Device, "paced", strictly)
    assert np.array_equal(sampled(residency, run), expected)


def test_jobs_in_a_batch_keep_their_own_noise(toolbox):
    runs, residency = [job(toolbox, seed=seed, sampler="euler_ancestral") for seed in range(3)], on("cuda")
    alone = np.concatenate([sampled(residency, run) for run in runs])
    assert relative_error(sampled(residency, *runs), alone) < TOLERANCES["fp16"]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.03)])
def test_the_vae_and_the_text_encoders_agree_with_the_cpus(toolbox, precision, tolerance):
    _, clip, coder = checkpoint.describe(toolbox / "checkpoints" / "xl.safetensors")

    def results(residency):
        latent = vae.encode(residency, coder, PIXELS, lambda *step: None)
        pixels = vae.decode(residency, coder, latent, lambda *step: None, tiles=(64, 16))
        return latent.samples, pixels, text.encode(residency, clip, "a (red:1.3) fox", None).context

    for got, expected in zip(results(on("cuda", precision)), results(on("cpu", "fp32")), strict=True):
        assert relative_error(got, expected) < tolerance


def repeats_on_a_gpu(case):
    """The real VAE is a download, and a GPU draws other noise between steps than the CPU that made the records."""
    nodes = json.loads(case.read_bytes()).values()
    samplers = " ".join(node["inputs"].get("sampler_name", "") for node in nodes)
    is_noisy = any(
        mark in samplers for mark in ("ancestral", "_gpu", "ddpm", "lcm", "er_sde", "x0_sde", "seeds", "sa_solver")
    )
    kinds = " ".join(node["class_type"] for node in nodes)
    return "SaveLatent" in kinds and not is_noisy and "VAE" not in kinds and "ModelConditioning" not in kinds


@pytest.fixture(scope="module")
def full_size(tmp_path_factory, each_cuda_path):
    shutil.copytree(PARITY / "inputs", (data := tmp_path_factory.mktemp("gpu")) / "input")
    sessions = {name: latentloom.Session(data=data, device="cuda", precision=name) for name in ("fp32", "fp16")}
    yield sessions
    shutil.rmtree(data)


@pytest.mark.parametrize("case", sorted(path.stem for path in PARITY.glob("cases/*.json") if repeats_on_a_gpu(path)))
def test_full_size_results_are_comfyuis(full_size, case):
    path, expected = PARITY / "cases" / f"{case}.json", np.load(PARITY / "expected" / f"{case}.npy")
    for precision, session in full_size.items():
        provide(path.read_text(encoding="utf-8"), session.settings.models, is_offline=True)
        (saved,) = session.execute(program := session.validate(path)).values()
        got = load_file(path_of(program.folders, saved.files[0]))["latent_tensor"]
        assert relative_error(got, expected) < TOLERANCES[precision], precision
