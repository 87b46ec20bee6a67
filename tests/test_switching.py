"""Switching a loaded network's patches gives what loading it with them gives."""

from dataclasses import replace

import pytest
import standins
import torch
from helpers import relative_error
from hypothesis import given
from hypothesis import strategies as st

from latentloom.diffusion import checkpoint, device, networks, patching
from latentloom.diffusion.compact import CompactLinear
from latentloom.diffusion.fused.unet import Steering
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.stored import Factors, Stored
from latentloom.diffusion.values import Merge, WeightsFile

CPU = device.choose("cpu", "fp32")
LAYER = "down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_out.0"


@given(
    st.sampled_from([1, 77, 600]),
    st.sampled_from([(64, 32), (2048, 2048)]),
    st.sampled_from([torch.float32, torch.float16, torch.float8_e4m3fn]),
)
def test_factors_add_their_product_and_leave_the_weight_alone(rows, shape, stored_as):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(shape).to(stored_as), torch.randn(shape[0]), torch.randn(rows * 2, shape[1])
    up, down, before = torch.randn(shape[0], 4), torch.randn(4, shape[1]), weight.float().clone()
    layer = CompactLinear(Stored.of(weight), bias, Factors(up, down))
    assert relative_error(layer(x), x @ (before + up @ down).T + bias) < 1e-5
    assert torch.equal(weight.float(), before)


@pytest.fixture(scope="module")
def variants(toolbox, tmp_path_factory):
    """One UNet, with each way of changing one layer."""
    model, clip, _ = checkpoint.describe(toolbox / "checkpoints" / "tiny.safetensors")
    folder = tmp_path_factory.mktemp("loras")

    def with_lora(name, model=model, **more):
        shapes = {"lora_up.weight": (32, 30), "lora_down.weight": (30, 32)} | more
        tensors = {f"unet.{LAYER}.{part}": standins.weight(name + part, shape, "") for part, shape in shapes.items()}
        file = WeightsFile.at(standins.write(tensors, folder / f"{name}.safetensors"))
        return patching.with_lora(model, clip, file, 1, 0)[0]

    plain = with_lora("plain")
    others = with_lora("stacked", plain), with_lora("dora", dora_scale=(32, 1)), with_lora("bias", diff_b=(32,))
    merged = model.network.patched(Merge(plain.network, (("", 0.5, 0.5),)))
    after_merging = with_lora("late", replace(model, network=merged))
    return [one.network for one in (model, plain, *others, after_merging)]


def inputs():
    torch.manual_seed(0)
    return torch.randn(1, 4, 24, 24), torch.randn(1, 77, 64)  # so many pixels that only a rank of 30 gets a copy


@torch.inference_mode()
def output(unet):
    x, context = inputs()
    return unet(x.permute(0, 2, 3, 1), 500, unet.read(context, {}), Steering(), None)[0].permute(0, 3, 1, 2)


def test_every_switch_gives_the_bits_of_a_fresh_load_and_the_numbers_of_merged_weights(variants):
    fresh, (x, context) = [output(Residency(CPU).module(network)) for network in variants], inputs()
    for index, network in enumerate(variants):
        assert relative_error(fresh[index], networks.load(network).float()(x, 500, context).sample) < 1e-5
        assert all(relative_error(fresh[index], other) > 1e-4 for other in fresh[:index])
    residency = Residency(CPU)
    for index in (0, 1, 2, 1, 3, 1, 4, 1, 5, 1, 0, 3, 0, 4, 5, 0):
        assert torch.equal(output(residency.module(variants[index])), fresh[index])


def test_a_plain_lora_costs_only_its_own_size_and_no_weight_is_read_again(variants, monkeypatch):
    (residency := Residency(CPU)).module(variants[0])
    bare = residency.used
    monkeypatch.delattr(networks.Weights, "_stored")
    residency.module(variants[1])
    assert residency.used - bare == 2 * 32 * 30 * torch.float32.itemsize
