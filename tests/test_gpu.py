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

import latentloom
from latentloom.diffusion import checkpoint, control_files, device, patching, sampling, text, tuning, vae
from latentloom.diffusion.cuda.graphs import Graphs
from latentloom.diffusion.device import Device
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import (
    Conditioning,
    Control,
    FreeU,
    Guider,
    Latent,
    Noise,
    Sampler,
    Sampling,
    Shortcuts,
    Sigmas,
    WeightsFile,
)
from latentloom.engine.outputs import path_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TOLERANCES = {"fp32": 5e-4, "fp16": 0.02, "bf16": 0.15}
DICE = np.random.default_rng(0)
PIXELS = DICE.random((1, 72, 88, 3), np.float32)


@pytest.fixture(autouse=True, scope="module", params=["0", "1"], ids=["default", "tuned"])
def each_path(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LATENTLOOM_TUNED_CUDA", request.param)
        yield


def on(name, precision="fp16"):
    return Residency(device.choose(name, precision))


def job(toolbox, name="tiny", size=(8, 8), lora=None, control=False, sampler="euler", seed=1, mask=None, **changes):
    model, clip, _ = checkpoint.describe(toolbox / "checkpoints" / f"{name}.safetensors")
    cues = [text.encode(on("cpu", "fp32"), clip, words, None) for words in (f"fox number {seed}", "blurry")]
    if lora:
        model, _ = patching.with_lora(model, clip, WeightsFile.at(toolbox / "loras" / f"{lora}.safetensors"), 1, 0)
    if control:
        net = control_files.describe(WeightsFile.at(toolbox / "controlnet" / "control.safetensors"))
        cues = [replace(cue, controls=(Control(net, PIXELS, 0.8),)) for cue in cues]
    guider = Guider(replace(model, **changes), tuple(Conditioning((cue,)) for cue in cues), (4,))
    latent = Latent(np.zeros((1, 4, *size), np.float32), mask)
    return Sampling(guider, Sampler(sampler), Sigmas((14.6, 6, 3, 1.5, 0.5, 0)), Noise(seed), latent)


def sampled(residency, *runs):
    return np.concatenate([result.samples for result, _ in sampling.sample(residency, runs, lambda *step: None)])


FEATURES = {
    "plain": {},
    "odd size": {"size": (9, 11)},
    "sd2": {"name": "sd2"},
    "sdxl": {"name": "xl"},
    "inpainting": {"name": "inpaint", "mask": PIXELS[..., 0].round()},
    "controlnet": {"control": True},
    "freeu": {"free_u": FreeU((1.3, 1.4), (0.9, 0.2)), "size": (16, 16)},
    "fast": {"shortcuts": Shortcuts(deep_every=2)},
    "brownian": {"sampler": "dpmpp_2m_sde"},
}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("feature", FEATURES)
def test_a_gpu_samples_what_a_cpu_does(toolbox, feature, precision):
    run = job(toolbox, **FEATURES[feature])
    assert relative_error(sampled(on("cuda", precision), run), sampled(on("cpu", "fp32"), run)) < TOLERANCES[precision]


def test_it_works_without_triton(toolbox, monkeypatch):
    monkeypatch.setattr(tuning, "has_triton", lambda target: False)
    run = job(toolbox, control=True)
    assert relative_error(sampled(on("cuda"), run), sampled(on("cpu", "fp32"), run)) < TOLERANCES["fp16"]


def changing_jobs(toolbox):
    changes = [{}, {"lora": "lora"}, {"lora": "other"}, {}, {"size": (9, 7)}, {"lora": "lora", "seed": 2}, {}]
    return [job(toolbox, **change) for change in changes]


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
def full_size(tmp_path_factory, each_path):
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
