"""Triton's compiler needs no GPU, and refuses things that its interpreter accepts."""

from unittest.mock import Mock

import pytest
import torch
from torch import nn

triton = pytest.importorskip("triton")


@pytest.mark.parametrize(("architecture", "dtype"), [(75, torch.float16), (90, torch.bfloat16)])
@torch.no_grad()
def test_every_kernel_compiles(monkeypatch, tmp_path, architecture, dtype):
    from latentloom.diffusion.cuda.fusing import TritonKernels

    target, binaries = triton.backends.compiler.GPUTarget("cuda", architecture, 32), {}

    def compiling(kernel, grid):
        return lambda *args: binaries.update({kernel.__name__: kernel.warmup(*args, grid=grid).asm["cubin"]})

    driver = Mock(get_current_target=lambda: target, get_current_device=lambda: architecture)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "__getitem__", compiling)
    kernels, x = TritonKernels(torch.device("cpu")), torch.zeros(2, 4, 4, 320, dtype=dtype)
    convolution, norm = nn.Conv2d(320, 320, 3, padding=1, dtype=dtype), nn.GroupNorm(32, 320, dtype=dtype)
    kernels.convolved(convolution, x, x)
    kernels.convolved_and_normed(convolution, x, x[:, 0, 0], norm)
    kernels.added_and_normed(x, x, nn.LayerNorm(320, dtype=dtype))
    kernels.gated(nn.Linear(320, 640, dtype=dtype), x)
    assert binaries.keys() == {"_add", "_sum", "_normalise", "_add_and_norm", "_gate"}
    assert all(binary.startswith(b"\x7fELF") for binary in binaries.values())
