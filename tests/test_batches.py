"""Jobs sampled together. A CPU gains nothing from that, so these tests pretend that it does."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SMALL, TXT2IMG
from PIL import Image
from sampling_jobs import job

from latentloom.diffusion import sampling
from latentloom.diffusion.batching import likeness
from latentloom.diffusion.device import Device
from latentloom.diffusion.values import Latent
from latentloom.engine.events import NodeStarted
from latentloom.engine.outputs import path_of


@pytest.fixture(autouse=True)
def batching_pays(monkeypatch):
    monkeypatch.setattr(Device, "runs_at_once", lambda self, pixels: 4)
    monkeypatch.setenv("LATENTLOOM_BATCH", "8")


def run_in_turn(session, jobs, looks_ahead=True):
    """Each job's pictures, and the numbers of those that had to sample."""
    programs, executor = [session.validate(TXT2IMG, SMALL | inputs) for inputs in jobs], session.executor
    pictures, sampled = [], []
    for index, program in enumerate(programs):
        events, later = [], programs[index + 1 :] * looks_ahead
        (saved,) = executor.start(
            executor.plan(program), events.append, upcoming=lambda later=later: map(executor.plan, later)
        )().values()
        pictures.append(np.stack([Image.open(path_of(program.folders, file)) for file in saved.files]).astype(int))
        started = {program.steps[event.node].type.name for event in events if isinstance(event, NodeStarted)}
        sampled += [index] * ("KSampler" in started)
    return pictures, sampled


@pytest.mark.parametrize(
    "shared",
    [
        {"sampler": "euler_ancestral", "batch_size": 2},
        {"sampler": "dpmpp_2m_sde", "steps": 3},
        {"checkpoint": "xl.safetensors"},
    ],
)
def test_each_job_keeps_its_own_noise_and_prompts(studio, shared):
    jobs = [shared | own for own in ({"seed": 1}, {"seed": 2}, {"seed": 2, "prompt": "a boat", "negative": "fog"})]
    together, sampled = run_in_turn(studio, jobs)
    studio.executor.cache.memory.clear()
    studio.executor.cache.disk.clear()
    alone, sampled_alone = run_in_turn(studio, jobs, looks_ahead=False)
    assert (sampled, sampled_alone) == ([0], [0, 1, 2])
    assert all(np.abs(one - other).max() <= 1 for one, other in zip(together, alone, strict=True))
    assert np.abs(alone[1] - alone[2]).max() > 1


@pytest.mark.parametrize(
    "odd", [{"cfg": 3}, {"width": 72}, {"steps": 3}, {"prompt": "fox " * 80}, {"checkpoint": "other.safetensors"}]
)
def test_a_job_that_differs_goes_alone(studio, odd):
    assert run_in_turn(studio, [{"seed": 1}, {"seed": 2} | odd, {"seed": 3}])[1] == [0, 1]


def test_a_batch_is_no_larger_than_pays(studio):
    assert run_in_turn(studio, [{"seed": seed} for seed in (1, 1, 2, 3, 4, 5, 6)])[1] == [0, 5]


def test_adaptive_steps_are_not_shared(studio):
    assert run_in_turn(studio, [{"seed": seed, "sampler": "dpm_adaptive", "steps": 1} for seed in (1, 2)])[1] == [0, 1]


def test_a_job_that_overflows_fails_alone(studio, monkeypatch):
    sample = sampling.sample

    def spoiled(residency, runs, on_step):
        results = sample(residency, runs, on_step)
        return [
            (Latent(np.full(1, np.nan)),) * 2 if run.noise.seed == 2 else own
            for run, own in zip(runs, results, strict=True)
        ]

    monkeypatch.setattr(sampling, "sample", spoiled)
    swept = studio.sweep(TXT2IMG, {"seed": [1, 2, 3]}, **SMALL)
    assert [cell.error is None for cell in swept.cells] == [True, False, True]


def test_a_blank_latent_shares_no_batch_with_a_picture(toolbox):
    blank = job(toolbox)
    assert likeness(blank) == likeness(job(toolbox, seed=2))
    assert likeness(blank) != likeness(replace(blank, latent=Latent(blank.latent.samples + 1)))
