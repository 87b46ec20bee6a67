"""Recording a function's kernels as a CUDA graph, which is then launched at once instead of one by one."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

MOST_KEPT = 12
# Graphs on one device share their scratch memory, since they run one at a time and their outputs are copied at once.
_living: WeakKeyDictionary[torch.cuda.CUDAGraph, int] = WeakKeyDictionary()


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class Graphs:
    """Those of one function, by its arguments' shapes and settings. A graph reads weights from where they lay."""

    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, Recording | None] = OrderedDict()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """The first call of a kind is plain, and lets the libraries choose and load their kernels."""
        leaves, form = tree_flatten(arguments)
        key = (form, *((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves))
        if key not in self._known:
            result, self._known[key] = function(*arguments), None
            if len(self._known) > MOST_KEPT:
                self._known.popitem(last=False)
            return result
        if (recording := self._known[key]) is None:
            own = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            graph, outputs = _recorded(lambda: function(*tree_unflatten(own, form)))
            recording = self._known[key] = Recording(graph, _tensors(own), outputs)
        self._known.move_to_end(key)
        torch._foreach_copy_(recording.inputs, _tensors(leaves))
        recording.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, recording.outputs)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _recorded(function: Callable[[], object]) -> tuple[torch.cuda.CUDAGraph, object]:
    graph, device = torch.cuda.CUDAGraph(), torch.cuda.current_device()
    pool = next((other.pool() for other, place in _living.items() if place == device), None)
    with torch.cuda.graph(graph, pool, _stream(device), capture_error_mode="thread_local"):
        outputs = function()
    _living[graph] = device
    return graph, outputs


@cache
def _stream(device: int) -> torch.cuda.Stream:
    """Scratch memory is reused only among graphs that were recorded on the same stream."""
    return torch.cuda.Stream(device)
