"""Samplers and schedules, against diffusers and against the exact solution for Gaussian data."""

import math
from functools import partial

import pytest
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, EulerDiscreteScheduler, PNDMScheduler
from gaussian import BETAS, LEVELS, sampled
from helpers import ROOT, relative_error
from hypothesis import given
from hypothesis import strategies as st

from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import ALIGNED, SCHEDULES, aligned, sigmas_for


def test_all_of_comfyuis_names_are_here():
    def compared(kind):
        return {path.stem.removeprefix(f"{kind}-") for path in ROOT.glob(f"tests/parity/cases/{kind}-*.json")}

    samplers = compared("sampler") | {"dpmpp_sde_gpu", "dpmpp_2m_sde_gpu", "dpmpp_2m_sde_heun_gpu"}
    assert (len(samplers & SAMPLERS.keys()), len(compared("schedule") & SCHEDULES.keys())) == (45, 9)


@pytest.mark.parametrize("schedule", ["normal", "karras", "exponential"])
def test_schedules_are_diffusers(schedule):
    reference = EulerDiscreteScheduler(**BETAS, **({} if schedule == "normal" else {f"use_{schedule}_sigmas": True}))
    reference.set_timesteps(10)
    assert relative_error(sigmas_for(schedule, LEVELS, 10, 1), reference.sigmas) < 1e-3


@given(st.sampled_from(list(SCHEDULES)), st.integers(1, 60), st.floats(1e-3, 1), st.booleans())
def test_schedules_fall_to_zero(schedule, steps, denoise, skip_lowest):
    sigmas = sigmas_for(schedule, LEVELS, steps, denoise, skip_lowest)
    assert len(sigmas) == steps + 1 or schedule in ("ddim_uniform", "beta")
    assert sigmas == sorted(sigmas, reverse=True)
    assert sigmas[-2] > sigmas[-1] == 0


def test_aligned_steps_are_the_papers_at_ten():
    assert aligned(ALIGNED["SD1"], 10, 1) == pytest.approx([*ALIGNED["SD1"][:-1], 0])
    assert aligned(ALIGNED["SD1"], 20, 0.5)[::2] == pytest.approx([*ALIGNED["SD1"][5:-1], 0])


# lcm is for distilled models, dpm_adaptive has its own tolerance, and ComfyUI's form of the third is biased.
INEXACT = ("lcm", "dpm_adaptive", "dpmpp_2s_ancestral_cfg_pp")


@pytest.mark.parametrize("name", [name for name in SAMPLERS if name not in INEXACT])
def test_samplers_turn_noise_into_the_data_distribution(name):
    _, result = sampled(name, sigmas_for("karras", LEVELS, 300, 1), count=30_000)
    assert result.std() == pytest.approx(1, abs=0.025)


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler_works_at_one_two_and_three_steps(name):
    for schedule in SCHEDULES:
        for steps in (1, 2, 3):
            for denoise in (1, 0.5, 0.01):
                sigmas = sigmas_for(schedule, LEVELS, steps, denoise, SAMPLERS[name].skips_lowest_sigma)
                _, result = sampled(name, list(dict.fromkeys(sigmas)))
                assert result.isfinite().all()
                assert steps > 1 or result.std() < 1.5, "one step left the noise in"


@pytest.mark.parametrize(
    ("name", "error"), [("dpm_adaptive", 0.05), ("plms", 0.003), ("heun", 0.015), ("uni_pc", 0.003)]
)
def test_deterministic_samplers_reach_the_exact_solution(name, error):
    sigmas = sigmas_for("karras", LEVELS, 40, 1)
    start, result = sampled(name, sigmas)
    assert relative_error(result, start / math.hypot(sigmas[0], 1)) < error


def through(scheduler, start, sigma_at, step):
    x = start / math.hypot(sigma_at(0), 1)
    for index, timestep in enumerate(scheduler.timesteps):
        sigma = sigma_at(index)
        x = step(x * sigma / math.hypot(sigma, 1), timestep, x).prev_sample  # the exact noise prediction
    return x


def test_dpmpp_2m_is_diffusers():
    reference = DPMSolverMultistepScheduler(**BETAS, use_karras_sigmas=True)
    reference.set_timesteps(8)
    start, ours = sampled("dpmpp_2m", sigmas := reference.sigmas.tolist())
    assert relative_error(ours, through(reference, start, sigmas.__getitem__, reference.step)) < 1e-4


@pytest.mark.parametrize("eta", [0, 0.4, 1])
def test_ddim_with_eta_is_diffusers(eta):
    reference = DDIMScheduler(**BETAS, clip_sample=False)
    reference.set_timesteps(10)
    start, ours = sampled("ddim", sigmas := [*LEVELS.at_timesteps(reference.timesteps), 0], eta=eta)
    step = partial(reference.step, eta=eta, generator=torch.Generator().manual_seed(2))
    assert relative_error(ours, through(reference, start, sigmas.__getitem__, step)) < 1e-4


def test_plms_is_diffusers():
    reference = PNDMScheduler(**BETAS, skip_prk_steps=True, set_alpha_to_one=False)
    reference.set_timesteps(10)
    reference.timesteps = reference.timesteps[:-1]  # its last step has no length
    visits = LEVELS.at_timesteps(reference.timesteps)
    start, ours = sampled("plms", [*dict.fromkeys(visits), LEVELS.lowest])
    expected = through(reference, start, visits.__getitem__, reference.step) * math.hypot(LEVELS.lowest, 1)
    assert relative_error(ours, expected) < 1e-4
