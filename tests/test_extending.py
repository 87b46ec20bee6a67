"""Doing what docs/extending.md says."""

import math
import re
from dataclasses import replace
from functools import partial

import flow_standins
import numpy as np
import pytest
import standins
import torch
from diffusers import OvisImageTransformer2DModel
from flow_graphs import graph, latent
from gaussian import LEVELS, sampled
from helpers import ROOT, relative_error

from latentloom import Session
from latentloom.diffusion import checkpoint
from latentloom.diffusion.denoiser import GuidedDenoiser
from latentloom.diffusion.device import choose
from latentloom.diffusion.families import FAMILIES, flux, z_image
from latentloom.diffusion.families.transformer import Transformer
from latentloom.diffusion.header import count
from latentloom.diffusion.patch_tokens import latent_of, positions, tokens_of
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import sigmas_for
from latentloom.diffusion.values import Conditioning, Cue, Guider, Latent, Training


@pytest.fixture
def with_the_example(flow_models, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/ralston.py").write_text(code, encoding="utf-8")
    monkeypatch.setitem(SAMPLERS, "ralston", None)  # so that it is removed again
    return Session(models=flow_models, data=tmp_path, device="cpu", precision="fp32")


def test_the_example_sampler_runs_in_a_workflow_and_is_of_second_order(with_the_example):
    def result(sampler):
        inputs = {"model": ["unet", 0], "positive": ["positive", 0], "negative": ["negative", 0], "cfg": 1}
        inputs |= {"sampler": ["method", 0], "sigmas": ["sigmas", 0], "latent_image": ["canvas", 0]}
        sigmas = ("BasicScheduler", {"model": ["unet", 0], "scheduler": "simple", "steps": 4, "denoise": 1})
        nodes = {"method": sampler, "sigmas": sigmas, "sampler": ("SamplerCustom", inputs)}
        return latent(with_the_example, graph("sd3", **nodes, canvas={"width": 32, "height": 32}))

    def error(steps):
        start, end = sampled("ralston", sigmas := sigmas_for("karras", LEVELS, steps, 1)[:-1])
        return relative_error(end, start * math.hypot(sigmas[-1], 1) / math.hypot(sigmas[0], 1))

    assert (
        0 < relative_error(result(("SamplerRalston", {})), result(("KSamplerSelect", {"sampler_name": "heun"}))) < 0.2
    )
    assert error(40) / error(80) == pytest.approx(4, rel=0.1)


def config(shapes):
    width, context = shapes["context_embedder.weight"]
    return {
        "num_layers": count(shapes, "transformer_blocks."),
        "num_single_layers": count(shapes, "single_transformer_blocks."),
        "num_attention_heads": width // flux.HEAD_WIDTH,
        "joint_attention_dim": context,
    }


def begin(module, told):
    blocks = (*module.transformer_blocks, *module.single_transformer_blocks)

    def at_time(time):
        embedding = module.timestep_embedder(module.time_proj(time).to(told.context.dtype))
        return embedding, [partial(block, temb=embedding) for block in blocks]

    words = np.arange(told.context.shape[1])[:, None] * (0, 1, 1)
    places = np.concatenate([words, positions(0, *map(range, told.size))])
    told = told._replace(context=module.context_embedder_norm(told.context))
    return flux.stepping(module, told, 2, places, 10_000, at_time)


OVIS = replace(
    z_image.Z_IMAGE,
    name="Ovis-Image",
    context_width=2048,
    transformer=Transformer(
        "OvisImageTransformer2DModel",
        ("context_embedder_norm.weight", "x_embedder.weight"),
        {},
        config,
        lambda config: Training("flow", shift=3.0),
        begin,
    ),
)


@torch.inference_mode()
def test_a_new_family_is_recognised_and_computes_what_diffusers_does(tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, OVIS.name, OVIS)
    theirs = OvisImageTransformer2DModel(
        num_layers=1, num_single_layers=1, num_attention_heads=1, joint_attention_dim=32
    )
    tensors = flow_standins.filled({name: tuple(one.shape) for name, one in theirs.state_dict().items()})
    theirs.load_state_dict({name: torch.tensor(one) for name, one in tensors.items()})
    x, context = torch.randn(1, 16, 4, 6), torch.randn(1, 5, 32)
    places = torch.tensor(positions(0, range(2), range(3))), torch.arange(5)[:, None] * torch.tensor([0, 1, 1])
    velocity = latent_of(theirs(tokens_of(x, 2), context, torch.tensor([0.5]), *places).sample, (2, 3), 2)

    model = checkpoint.describe_denoiser(standins.write(tensors, tmp_path / "ovis.safetensors"))
    guider = Guider(model, (Conditioning((Cue(OVIS.name, context.numpy()),)),) * 2, (1,))
    denoise = GuidedDenoiser(Residency(choose("cpu", "fp32")), guider, Latent(x.numpy()))
    assert relative_error(denoise(x, 0.5), x - 0.5 * velocity) < 1e-5
