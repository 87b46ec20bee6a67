"""What travels between nodes: arrays, numbers, text, paths, and tuples and frozen dataclasses of those."""

import json
import math
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np
import safetensors.numpy

from latentloom.engine.bands import copied, in_bands

SCALARS = (bool, int, float, str, type(None))
OBJECT_BYTES = 128


def freeze(value: Any) -> Any:
    """The value in a form that nobody can change, and whose axes are in the order in which the disk gives them back."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return _freeze_array(value)
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("its result is NaN")
    if isinstance(value, (*SCALARS, Path)):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(freeze, value))
    if is_dataclass(value) and not isinstance(value, type) and vars(type(value))["__dataclass_params__"].frozen:
        return replace(value, **{name: freeze(part) for name, part in _parts(value).items()})
    raise ValueError(
        f"it returned a {type(value).__name__}; a node returns NumPy arrays, numbers, text, paths, "
        "and tuples and frozen dataclasses of those"
    )


def _freeze_array(array: np.ndarray) -> np.ndarray:
    """Without a copy where the array has its memory to itself, since for a photo that takes longer than most nodes."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it returned an array of {array.dtype}, not of numbers")
    distinct = array[..., *(slice(None if stride else 1) for stride in array.strides)]  # a broadcast stays one
    owner = distinct.base
    if not distinct.flags.c_contiguous or getattr(owner, "nbytes", None) != distinct.nbytes:
        owner = distinct = copied(distinct)
    if not all(in_bands(lambda band: np.isfinite(band).all(), distinct)):
        raise ValueError("its result holds NaN or infinite values: a damaged model, or a precision too low for it")
    for alias in (array, owner):
        if isinstance(alias, np.ndarray):
            alias.flags.writeable = False
    # NumPy lets anyone lift a read-only flag, except on a view of a read-only buffer.
    locked = np.frombuffer(distinct.reshape(-1).data.toreadonly(), array.dtype).reshape(distinct.shape)
    return locked if locked.shape == array.shape else np.broadcast_to(locked, array.shape)


def size_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return OBJECT_BYTES + value.nbytes
    if isinstance(value, tuple):
        return OBJECT_BYTES + sum(map(size_of, value))
    if is_dataclass(value):
        return size_of(tuple(_parts(value).values()))
    return OBJECT_BYTES + (len(value) if isinstance(value, str) else 0)


def paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, tuple) or is_dataclass(value):
        for part in value if isinstance(value, tuple) else _parts(value).values():
            yield from paths_in(part)


def encode(value: Any) -> bytes:
    """A frozen value as a safetensors file: its arrays, and a JSON tree that refers to them."""
    arrays: dict[str, np.ndarray] = {}

    def describe(part: Any) -> object:
        if isinstance(part, np.ndarray):
            arrays[name := str(len(arrays))] = np.asarray(part, order="C")
            return {"array": name}
        return (
            {"path": str(part)}
            if isinstance(part, Path)
            else {"class": type(part).__name__, "of": [*_parts(part).values()]}
        )

    tree = json.dumps(value, default=describe).encode()
    return safetensors.numpy.save(arrays | {"tree": np.frombuffer(tree, np.uint8)})


def decode(data: bytes, annotation: Any) -> Any:
    """The reverse of `encode`. It builds no class that `annotation` does not lead to."""
    arrays = safetensors.numpy.load(data)

    def build(part: dict[str, Any]) -> object:
        if "array" in part:
            return arrays[part["array"]]
        if "path" in part:
            return Path(part["path"])
        kind = _classes(annotation)[part["class"]]
        return kind(**{field.name: value for field, value in zip(fields(kind), part["of"], strict=True)})

    return freeze(json.loads(arrays["tree"].tobytes(), object_hook=build))


def _parts(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


@cache
def _classes(annotation: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def mentioned(hint: Any) -> Iterator[Any]:
        if isinstance(hint, type) and is_dataclass(hint) and hint.__name__ not in found:
            found[hint.__name__] = hint
            yield from get_type_hints(hint).values()
        yield from get_args(hint)

    pending = [annotation]
    while pending:
        pending.extend(mentioned(pending.pop()))
    return found
