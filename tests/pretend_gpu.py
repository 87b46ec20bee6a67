"""A GPU's rules without the GPU: the CPU computes, and torch is told that some tensors lie elsewhere."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, MEMORY = torch.device("cpu"), 8 << 30
LACKING_ON_MPS = {torch.float64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
INDEXING = {"__getitem__", "__setitem__"}  # a GPU's tensor takes the CPU's indices, but not the other way round


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        (generator := super().__new__(cls)).is_away = torch.device(device) != CPU
        return generator

    def __init__(self, device="cpu"):
        super().__init__()


def is_away(value):
    return getattr(value.untyped_storage() if isinstance(value, Tensor) else value, "is_away", False)


class Rules(TorchFunctionMode):
    """The mark is on the storage, so that views and parameters share it."""

    def __init__(self, device):
        super().__init__()
        self.device = device
        self.answers = {"device": device, "is_cpu": False, f"is_{device.type}": True}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__" and function.__self__.__name__ in self.answers and is_away(args[0]):
            return self.answers[function.__self__.__name__]
        if name in ("to", "cpu"):
            return self.moved(*args, **kwargs) if name == "to" else self.moved(args[0], CPU)
        given = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        goes_away = any(map(is_away, given))
        if name in ("numpy", "__array__") and goes_away:
            raise TypeError(f"a tensor on {self.device} cannot be read as an array")
        if name in MAY_MIX or (name in INDEXING and is_away(args[0])):
            goes_away = is_away(args[0])
        elif goes_away and not all(is_away(one) or not one.ndim for one in given):
            raise RuntimeError(f"{name} got tensors on both {self.device} and the CPU")
        if kwargs.get("device") and (goes_away := torch.device(kwargs["device"]).type == self.device.type):
            kwargs = kwargs | {"device": CPU}
        if kwargs.get("generator") and is_away(kwargs["generator"]) != goes_away:
            raise RuntimeError(f"{name} got a generator of another device")
        result = function(*args, **kwargs)
        return self.marked(result) if goes_away else result

    def moved(self, tensor, *args, copy=False, memory_format=torch.preserve_format, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        model = args[0] if args and isinstance(args[0], Tensor) else tensor if device is None else None
        goes_away = device.type == self.device.type if model is None else is_away(model)
        result = tensor.to(dtype=dtype, copy=copy or goes_away != is_away(tensor), memory_format=memory_format)
        return self.marked(result) if goes_away else result

    def marked(self, result):
        for tensor in (one for one in tree_leaves(result) if isinstance(one, Tensor)):
            if self.device.type == "mps" and tensor.dtype in LACKING_ON_MPS:
                raise TypeError(f"MPS has no {tensor.dtype}")
            tensor.untyped_storage().is_away = True
        return result


@contextmanager
def pretending(kind, name="NVIDIA GeForce RTX 3060", generation=8):
    """Yields the device, which `auto` then chooses."""
    card = SimpleNamespace(name=name, total_memory=MEMORY, major=generation)
    answers = {
        "cuda.is_available": kind == "cuda",
        "cuda.is_current_stream_capturing": False,
        "cuda.is_bf16_supported": True,
        "cuda.device_count": int(kind == "cuda"),
        "cuda.get_device_properties": card,
        "cuda.mem_get_info": (MEMORY, MEMORY),
        "cuda.current_stream": Mock(),
        "backends.mps.is_available": kind == "mps",
        "mps.recommended_max_memory": MEMORY,
        "mps.empty_cache": None,
        "mps.synchronize": None,
    }
    with pytest.MonkeyPatch.context() as patch, Rules(device := torch.device(kind, 0)):
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(torch, "autocast", lambda kind, *args, **options: torch.amp.autocast("cpu", *args, **options))
        for function, answer in answers.items():
            patch.setattr(f"torch.{function}", lambda *_, answer=answer, **__: answer)
        yield device
