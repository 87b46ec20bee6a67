"""Choosing a device and a precision."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from latentloom.diffusion import ram
from latentloom.diffusion.values import Array

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The memory that a denoiser pass needs for each latent pixel, with room to spare.
BYTES_PER_LATENT_PIXEL = 100_000
LATENT_PIXELS_THAT_FILL_A_GPU = 8 * 64 * 64


@dataclass(frozen=True)
class Device:
    target: torch.device
    precision: torch.dtype

    def dtype(self, kind: str) -> torch.dtype:
        """CLIP is cheap enough for float32, and VAEs and large transformers overflow in float16."""
        if kind == "clip":
            return torch.float32
        if kind in ("vae", "transformer", "language") and self.precision == torch.float16:
            is_recent = self.target.type == "cuda" and torch.cuda.get_device_properties(self.target).major >= 8
            return torch.bfloat16 if is_recent or self.target.type == "mps" else torch.float32
        return self.precision

    def place(self, values: Array | Tensor, kind: str = "unet") -> Tensor:
        """A copy on the device, as a network of this kind takes it."""
        tensor = (values if isinstance(values, Tensor) else torch.tensor(values)).to(self.target, self.dtype(kind))
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    @property
    def memory(self) -> int:
        if self.target.type == "cuda":
            return torch.cuda.get_device_properties(self.target).total_memory
        return ram.total()

    @property
    def free_memory(self) -> int:
        if self.target.type == "cuda":
            return torch.cuda.mem_get_info(self.target)[0]
        return ram.free()

    def batch_limit(self, latent_pixels: int) -> int:
        """How many latents to denoise at once. A CPU gains nothing from more than fill its caches."""
        pixels = 2 * 96 * 96 if self.target.type == "cpu" else self.memory // 4 // BYTES_PER_LATENT_PIXEL
        return max(1, pixels // latent_pixels)

    def runs_at_once(self, latent_pixels: int) -> int:
        """How many jobs of this size it pays to sample together."""
        if self.target.type != "cuda":
            return 1
        return max(1, min(LATENT_PIXELS_THAT_FILL_A_GPU, self.batch_limit(1) // 2) // latent_pixels)

    def paced(self, steps: Iterable[Tensor]) -> Iterator[Tensor]:
        """Stay one step ahead of a GPU: it never idles, and yet progress is true and a cancel is prompt."""
        last = None
        for step in steps:
            if self.target.type == "cuda":
                before, last = last, torch.cuda.current_stream(self.target).record_event()
                if before:
                    before.synchronize()
            yield step

    def fingerprint(self) -> str:
        if self.target.type == "cuda":
            hardware = torch.cuda.get_device_properties(self.target).name
            if is_tuned_gpu(self.target):
                hardware += ", tuned" + " with Triton" * has_triton(self.target)
        else:  # the number of threads decides the order of sums, and so the last bits
            hardware = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
        return f"{self.target.type} ({hardware}) {self.precision}"


def cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, at a tenth of float32's speed."""
    features = torch.cpu.get_capabilities()
    has_instructions = features.get("avx512_bf16") or features.get("amx_bf16")
    return bool(has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def is_tuned_gpu(target: torch.device) -> bool:
    """Our CUDA kernels and graphs must be asked for, since they have not yet run on a GPU."""
    return target.type == "cuda" and os.environ.get("LATENTLOOM_TUNED_CUDA") == "1"


@cache
def has_triton(target: torch.device) -> bool:
    """It comes with torch on Linux, but needs a C compiler and a recent GPU. Only a launch shows that it works."""
    try:
        from latentloom.diffusion.cuda.rows import add_

        with torch.cuda.device(target):
            add_(*(torch.zeros(16, dtype=torch.float16, device=target) for _ in range(3)))
    except Exception as error:
        log.warning("Running without Triton's kernels, which is slower: %s", error)
        return False
    return True


def choose(device: str, precision: str) -> Device:
    # The count includes cards whose driver is too old for this torch.
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count()) if torch.cuda.is_available()]
    available += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = available[0] if device == "auto" else re.sub(r"^cuda$", "cuda:0", device)
    if name not in available:
        raise ValueError(f"there is no device {device}; this machine has {', '.join(available)}")
    precision = _fastest_precision(name) if precision == "auto" else precision
    if name.startswith("cuda") and precision == "fp32":
        torch.backends.cudnn.allow_tf32 = False  # on by default, with only 10 bits of mantissa
    return Device(torch.device(name), DTYPES[precision])


def _fastest_precision(device: str) -> str:
    if device == "cpu":
        return "bf16" if cpu_has_bfloat16() else "fp32"
    gives_nan_in_half = device != "mps" and "GTX 16" in torch.cuda.get_device_properties(device).name
    return "fp32" if gives_nan_in_half else "fp16"
