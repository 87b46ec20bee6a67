"""The default paths on CUDA and MPS, in their own precisions, under each device's rules but computed by the CPU."""

from dataclasses import replace

import flow_standins
import numpy as np
import pytest
import standins
import torch
from flow_graphs import graph, latent, with_lora
from helpers import relative_error
from pretend_gpu import pretending
from safetensors.torch import load_file, save_file
from sampling_jobs import PIXELS, TOLERANCES, job, on, sampled
from training_graphs import saved, training, write_pictures

from latentloom import Session
from latentloom.diffusion import checkpoint, mps, tuning, vae
from latentloom.diffusion.compact import StreamedLinear
from latentloom.diffusion.device import choose
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import FreeU, Sigmas, WeightsFile
from latentloom.engine.events import Progress


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda x: x + torch.ones(2), "both mps:0 and the CPU"),
        (lambda x: x[:1].numpy(), "as an array"),
        (lambda x: x.double(), "no torch.float64"),
        (lambda x: torch.rand(2, device=x.device, generator=torch.Generator()), "generator"),
    ],
)
def test_the_pretence_refuses_what_a_gpu_refuses(mistake, complaint):
    with pretending("mps") as device, pytest.raises((RuntimeError, TypeError), match=complaint):
        mistake(torch.ones(2).to(device))


@pytest.mark.parametrize(
    ("card", "unet", "transformer"),
    [
        (("cuda",), torch.float16, torch.bfloat16),
        (("cuda", "Tesla T4", 7), torch.float16, torch.float32),
        (("cuda", "NVIDIA GeForce GTX 1660 SUPER", 7), torch.float32, torch.float32),
        (("mps",), torch.float16, torch.bfloat16),
    ],
)
def test_each_card_gets_types_that_it_can_compute_in(card, unet, transformer):
    with pretending(*card), torch.backends.cudnn.flags():
        device = choose("auto", "auto")
        assert (device.target.type, device.dtype("unet"), device.dtype("transformer")) == (card[0], unet, transformer)


def test_a_card_that_torch_cannot_start_is_passed_over():
    with pretending("cuda"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        assert choose("auto", "auto").target.type == "cpu"


@pytest.mark.parametrize(
    ("kind", "features"),
    [
        ("cuda", {"name": "inpaint", "mask": PIXELS[..., 0].round(), "control": True, "sampler": "euler_ancestral"}),
        (
            "mps",
            {"lora": "lora", "free_u": FreeU((1.3, 1.4), (0.9, 0.2)), "size": (9, 7), "sampler": "dpmpp_2m_sde_gpu"},
        ),
    ],
)
def test_a_unet_samples_what_it_does_on_the_cpu(toolbox, kind, features):
    run = replace(job(toolbox, **features), sigmas=Sigmas((3, 1, 0)))
    with pretending(kind):
        got = sampled(on("auto", "auto"), run)
    assert 1e-5 < relative_error(got, sampled(on("cpu", "fp32"), run)) < TOLERANCES["fp16"]


def test_a_vae_gives_what_it_does_on_the_cpu(flow_models):
    def round_trip(residency):
        encoded = vae.encode(residency, coder, PIXELS[:, :16, :16], lambda *step: None)
        return vae.decode(residency, coder, encoded, lambda *step: None)

    coder = checkpoint.describe_vae(WeightsFile.at(flow_models / "vae/ae2.safetensors"))
    with pretending("mps"):
        got = round_trip(on("auto", "auto"))
    assert 1e-5 < relative_error(got, round_trip(on("cpu", "fp32"))) < TOLERANCES["bf16"]


@pytest.mark.parametrize(
    ("kind", "name", "scale", "budget"),
    [("cuda", "sd35", "scale_weight", 2_000_000), ("mps", "dev", None, None), ("mps", "z", "weight_scale", None)],
)
def test_fp8_with_a_lora_in_float64_gives_what_it_does_on_the_cpu(
    flow, flow_models, tmp_path, kind, name, scale, budget
):
    tensors = load_file(flow_models / f"diffusion_models/{name}.safetensors")
    save_file(flow_standins.in_fp8(tensors, scale), flow_models / "diffusion_models/pretend.safetensors")
    lora, _ = flow_standins.lora({key: value.shape for key, value in tensors.items()})
    standins.write({key: one.astype(np.float64) for key, one in lora.items()}, flow_models / "loras/wide.safetensors")
    nodes = with_lora("wide") | {"unet": {"unet_name": "pretend.safetensors"}, "sampler": {"model": ["lora", 0]}}
    workflow = graph(name, steps=1, **nodes, canvas={"width": 32, "height": 32})
    with pretending(kind):
        got = latent(Session(models=flow_models, data=tmp_path / "gpu", model_memory=budget), workflow)
    assert 1e-4 < relative_error(got, latent(flow, workflow)) < 0.05


@pytest.mark.parametrize(("kind", "is_kept"), [("cuda", True), ("mps", False)])
def test_streamed_layers_wait_in_the_hosts_memory_unless_the_gpu_shares_it(flow_models, kind, is_kept):
    network = checkpoint.describe_denoiser(flow_models / "diffusion_models/klein.safetensors").network
    with pretending(kind):
        module = Residency(choose("auto", "auto"), budget=2_000_000).module(network)
    layer = next(layer for layer in module.modules() if isinstance(layer, StreamedLinear))
    assert (layer.bring() is layer.bring()) == is_kept


def test_a_lora_trains_in_float16_as_it_does_in_float32(studio):
    def losses(session):
        events = []
        saved(session, training("TrainLora", batch_size=1), listener=events.append)
        return [event.loss for event in events if isinstance(event, Progress) and event.loss]

    write_pictures(studio.settings.data / "input" / "set", ("a zork",) * 3)
    with pretending("mps"):
        got = losses(Session(models=studio.settings.models, data=studio.settings.data))
    assert 0 < relative_error(got, losses(studio)) < 0.05


def test_attention_on_mps_goes_by_blocks_of_queries(monkeypatch):
    query, key, value = (torch.randn(2, 3, tokens, 8) for tokens in (50, 20, 20))
    expected, whole, scores = tuning.Kernels().attended(query, key, value), tuning.Kernels.attended, []

    def counted(self, query, key, value):
        scores.append(query.shape[:-1].numel() * key.shape[2])
        return whole(self, query, key, value)

    monkeypatch.setattr(mps, "MOST_SCORES", 1000)
    monkeypatch.setattr(tuning.Kernels, "attended", counted)
    got = tuning.kernels_for(torch.device("mps"), torch.float16).attended(query, key, value)
    assert relative_error(got, expected) < 1e-6 and max(scores) <= 1000
