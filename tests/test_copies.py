"""A UNet's packed copies: the same numbers, within the budget, whatever ran before."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import relative_error
from hypothesis import given
from hypothesis import strategies as st
from sampling_jobs import job as long_job
from sampling_jobs import sampled

from latentloom.diffusion import device, ram
from latentloom.diffusion.cpu import copies, widening, winograd
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import Sigmas

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="only x86 processors make copies")
CPU = device.choose("cpu", "fp32")


def job(*arguments, **changes):
    return replace(long_job(*arguments, **changes), sigmas=Sigmas((14.6, 3, 0)))


def weights_alone(run):
    (residency := Residency(CPU)).module(run.guider.model.network)
    return residency.used


@given(st.integers(1, 2), st.integers(1, 30), st.sampled_from([(64, 64), (1300, 100)]), st.sampled_from([1, 3]))
def test_a_layer_copies_only_for_few_pixels_and_computes_the_same(batch, height, channels, kernel):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(*channels, kernel, padding=kernel // 2).half().requires_grad_(False)
    layer, x, asked = winograd.swap(plain) or widening.swap(plain), torch.randn(batch, channels[0], height, 16), []
    copies.permitted(layer, 10**9, lambda size: not asked.append(size))
    got = [layer(x), layer(x)]
    assert torch.equal(*got) and relative_error(got[0], plain.float()(x)) < 1e-5
    assert asked == [plain.weight.nbytes] * (batch * height * 16 <= {1: 512, 3: 128}[kernel])


@pytest.mark.parametrize("share", [0.5, 1.5, 2.5, 10])
def test_copies_stay_within_the_budget_which_changes_no_bit(toolbox, share):
    run = job(toolbox)
    weights = weights_alone(run)
    residency = Residency(CPU, int(share * weights))
    assert np.array_equal(sampled(residency, run), sampled(Residency(CPU), run))
    assert weights < residency.used <= residency.budget if share > 1 else residency.used == weights


def test_copies_leave_before_any_network_and_the_result_repeats(toolbox):
    runs = job(toolbox), job(toolbox, "sd2")
    residency = Residency(CPU, int(3.5 * max(map(weights_alone, runs))))  # for both, and the copies of one
    modules = [residency.module(run.guider.model.network) for run in runs]
    first, _, again = (sampled(residency, run) for run in (*runs, runs[0]))
    assert np.array_equal(first, again) and residency.used <= residency.budget
    assert [residency.module(run.guider.model.network) for run in runs] == modules
    assert all(layer.copy is None for layer in modules[1].modules() if isinstance(layer, copies.Copying))


@pytest.mark.parametrize("share", [3, 20])
def test_no_copy_or_permit_outlives_a_change_of_lora(toolbox, monkeypatch, share):
    base, patched = job(toolbox), job(toolbox, lora="lora")
    memory = share * weights_alone(base)
    monkeypatch.setattr(ram, "total", lambda: memory)
    used = Residency(CPU)
    for run in (base, patched, base, replace(patched, latent=job(toolbox, size=(24, 24)).latent), patched):
        assert np.array_equal(sampled(used, run), sampled(Residency(CPU), run))


def test_a_residency_is_freed_as_soon_as_it_is_dropped(toolbox):
    sampled(residency := Residency(CPU), job(toolbox))
    alive = weakref.ref(residency)
    del residency
    assert alive() is None
