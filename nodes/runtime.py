"""The device and the models on it, as a service that nodes ask for. Torch is imported only once a node needs it."""

from __future__ import annotations

import os
import platform
import sys
from functools import cached_property
from typing import TYPE_CHECKING

import psutil

from latentloom.engine.cache import DiskTier
from latentloom.engine.errors import LatentloomError
from latentloom.engine.keys import digest
from latentloom.engine.node import Hardware, Service

if TYPE_CHECKING:
    from latentloom.diffusion.device import Device
    from latentloom.diffusion.residency import Residency

VARIABLES_THAT_STEER_TORCH = (
    "ATEN_",
    "CUDA_",
    "DNNL_",
    "HIP_",
    "LATENTLOOM_TUNED_",
    "MKL_",
    "OMP_",
    "ONEDNN_",
    "ROCR_",
)


class Runtime(Service):
    def __init__(
        self, device: str, precision: str, budget: int | None, memo: DiskTier, build: str, is_fast: bool, batch: int
    ) -> None:
        self.is_fast, self.batch = is_fast, batch
        self._wanted, self._budget, self._memo, self._build = (device, precision), budget, memo, build

    @cached_property
    def device(self) -> Device:
        from latentloom.diffusion.device import choose

        try:
            return choose(*self._wanted)
        except ValueError as error:
            raise LatentloomError(str(error)) from None

    @cached_property
    def residency(self) -> Residency:
        from latentloom.diffusion.residency import Residency

        return Residency(self.device, self._budget)

    def fingerprint(self) -> str:
        return self._device_fingerprint() + " fast" * self.is_fast

    def _device_fingerprint(self) -> str:
        """Only torch can say what "auto" comes to, so its answer is kept for as long as the circumstances last."""
        if "torch" in sys.modules and "device" in vars(self):
            return self.device.fingerprint()
        key = digest(self._circumstances())
        if "torch" not in sys.modules and (known := self._memo.get(key)):
            return known.decode()
        is_untouched = "torch" not in sys.modules  # else the program around us may have changed its settings
        fingerprint = self.device.fingerprint()
        if is_untouched:
            self._memo.put(key, fingerprint.encode())
        return fingerprint

    def warm_up(self) -> None:
        import latentloom.diffusion.sampling  # noqa: F401

        self.fingerprint()

    def release(self) -> None:
        if "residency" in vars(self):
            self.residency.clear()

    def hardware(self) -> list[Hardware]:
        target = self.device.target
        return [
            Hardware(self.device.fingerprint(), target.type, target.index, self.device.memory, self.device.free_memory)
        ]

    def needs_restart(self, error: Exception) -> bool:
        """Memory ran out, or the GPU failed, after which every later call in the process fails too."""
        if not (torch := sys.modules.get("torch")):
            return False
        return isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError) or "DefaultCPUAllocator" in str(error)

    def _circumstances(self) -> object:
        variables = sorted(item for item in os.environ.items() if item[0].startswith(VARIABLES_THAT_STEER_TORCH))
        cores = os.cpu_count()
        if sys.platform == "linux":
            cores = len(os.sched_getaffinity(0))
        return self._wanted, self._build, platform.node(), round(psutil.boot_time()), cores, variables
