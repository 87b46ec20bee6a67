"""What a CPU can check of the CUDA path. A tape of torch's operations stands in for a graph: it too knows nothing of
Python, and reads and writes the memory that it saw when it was recorded."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import relative_error
from sampling_jobs import FEATURES, changing_jobs, job, on, sampled
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from latentloom.diffusion import tuning
from latentloom.diffusion.cuda import graphs
from latentloom.diffusion.cuda.kernels import CudaKernels


class Tape(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        assert all(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)), f"{operation} would wait for a GPU"
        assert "lift_fresh" not in str(operation), "a tensor is made from Python's numbers"
        self.calls.append((operation, *tree_map_only(torch.Tensor, lambda one: one[...], (arguments, options, result))))
        return result

    def replay(self):
        Tape.replays += 1
        for operation, arguments, options, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **options or {})), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def taped(function):
    with Tape() as tape:
        return tape, function()


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    def pretend():
        monkeypatch.setattr(tuning, "kernels_for", lambda target, dtype: CudaKernels(target))
        monkeypatch.setattr(CudaKernels, "running", lambda self: nullcontext())
        monkeypatch.setattr(graphs, "_recorded", taped)
        monkeypatch.setattr(Tape, "replays", 0)
        return on("cpu", "fp32")

    return pretend


@pytest.mark.parametrize("feature", ["sdxl", "controlnet", "freeu", "fast"])
def test_replayed_passes_are_the_plain_ones(toolbox, as_on_a_gpu, feature):
    run = job(toolbox, **FEATURES[feature])
    expected = sampled(on("cpu", "fp32"), run)
    assert relative_error(sampled(as_on_a_gpu(), run), expected) < 1e-4
    assert Tape.replays >= 3


def test_no_change_of_size_or_lora_is_stale(toolbox, as_on_a_gpu):
    runs, plain = changing_jobs(toolbox), on("cpu", "fp32")
    expected, replaying = [sampled(plain, run) for run in runs], as_on_a_gpu()
    results = [sampled(replaying, run) for run in runs]
    assert max(map(relative_error, results, expected)) < 1e-4
    assert np.array_equal(results[0], results[-1])
    assert Tape.replays == 5 * len(runs) - 2  # all but the first pass at each size
