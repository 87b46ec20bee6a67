"""Triton's kernels against the plain ones: on a GPU, or on the CPU with TRITON_INTERPRET=1."""

import os

import pytest
import torch
from helpers import relative_error
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from latentloom.diffusion.fused.kernels import Kernels

TARGET = torch.device("cpu" if os.environ.get("TRITON_INTERPRET") else "cuda")
pytestmark = pytest.mark.skipif(TARGET.type == "cuda" and not torch.cuda.is_available(), reason="needs a GPU")
few = settings(max_examples=30 if TARGET.type == "cuda" else 6)
shapes = st.tuples(st.integers(1, 3), st.integers(1, 24), st.integers(2, 24))


def assert_same(step, *arguments):
    from latentloom.diffusion.cuda.fusing import TritonKernels

    def result(kernels, dtype):
        given = [one.to(TARGET).half().to(dtype) if hasattr(one, "to") else one for one in arguments]
        results = getattr(kernels, step)(*(one.clone() if isinstance(one, torch.Tensor) else one for one in given))
        return (torch.stack(results) if isinstance(results, tuple) else results).float().cpu()

    with torch.no_grad():
        assert relative_error(result(TritonKernels(TARGET), torch.float16), result(Kernels(), torch.float32)) < 2e-3


def uneven(norm):
    torch.manual_seed(0)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    return norm


@pytest.mark.lengthy
@few
@given(shapes, st.sampled_from([32, 96, 128, 320, 960, 2560, 4128]), st.booleans())
def test_group_norm(shape, width, activates):
    norm = uneven(nn.GroupNorm(32, width))
    assert_same("group_normed", norm, torch.randn(*shape, width) + 3 * torch.randn(shape[0], 1, 1, width), activates)


@pytest.mark.lengthy
def test_group_norm_of_a_map_with_many_bands():
    assert_same("group_normed", uneven(nn.GroupNorm(32, 128)), torch.randn(1, 130, 131, 128).cumsum(1))


@few
@given(shapes, st.sampled_from(["none", "shared", "each"]))
def test_convolution_before_a_norm(shape, shifts):
    norm = uneven(nn.GroupNorm(32, 320))
    shift = {"none": None, "shared": torch.randn(1, 320), "each": torch.randn(shape[0], 320)}[shifts]
    assert_same("convolved_and_normed", nn.Conv2d(8, 320, 3, padding=1), torch.randn(*shape, 8), shift, norm)


@few
@given(shapes, st.sampled_from([3, 4, 320]), st.booleans())
def test_convolution_with_a_residual(shape, width, has_residual):
    torch.manual_seed(0)
    residual = torch.randn(*shape, width) if has_residual else None
    assert_same("convolved", nn.Conv2d(8, width, 3, padding=1), torch.randn(*shape, 8), residual)


@few
@given(shapes, st.sampled_from([32, 320, 1280]), st.booleans())
def test_layer_norm_of_a_sum(shape, width, has_change):
    norm, x = uneven(nn.LayerNorm(width)), torch.randn(*shape[:2], width) + 2
    assert_same("added_and_normed", x, torch.randn_like(x) if has_change else None, norm)


@few
@given(shapes, st.sampled_from([32, 320]))
def test_geglu(shape, width):
    torch.manual_seed(0)
    assert_same("gated", nn.Linear(width, 8 * width), 3 * torch.randn(*shape[:2], width))
