"""The settings that every interface shares. Each is an argument, else LATENTLOOM_<NAME>, else its default."""

import os
import re
from collections.abc import Callable
from configparser import ConfigParser
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import platformdirs

from latentloom.diffusion import ram
from latentloom.engine.errors import LatentloomError

UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def _folder(text: str) -> Path:
    if (path := Path(text).expanduser().absolute()).is_file():
        raise ValueError("it is a file, not a folder")
    return path


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.upper())):
        raise ValueError("write a size such as 500MB or 8GB")
    return int(float(match[1]) * UNITS[match[2]])


def _switch(text: str) -> bool:
    if (is_on := ConfigParser.BOOLEAN_STATES.get(text.lower())) is None:
        raise ValueError("write true or false")
    return is_on


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError("write a whole number, at least 1")
    return int(text)


def _matching(pattern: str, advice: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text.lower()):
            raise ValueError(f"choose {advice}")
        return text.lower()

    return parse


class Option(NamedTuple):
    parse: Callable[[str], Any]
    placeholder: str | None  # a switch has none
    help: str


DEVICES, PRECISIONS = "auto, cpu, cuda, cuda:N or mps", "auto, fp32, bf16 or fp16"
ADDRESSES = "HOST:PORT, or auto for the one that this machine has joined"
OPTIONS = {
    "data": Option(_folder, "DIR", "holds the cache, uploads, outputs and job database"),
    "models": Option(_folder, "DIR", "holds checkpoints/ and the other folders of ComfyUI's layout"),
    "output": Option(_folder, "DIR", "where pictures are saved"),
    "plugins": Option(_folder, "DIR", "holds Python files that add nodes"),
    "device": Option(_matching(r"auto|cpu|mps|cuda(:\d+)?", DEVICES), "NAME", DEVICES),
    "precision": Option(_matching("auto|fp32|bf16|fp16", PRECISIONS), "NAME", PRECISIONS),
    "fast": Option(_switch, None, "sample every model in the fast mode, which changes the pictures a little"),
    "batch": Option(_count, "N", "the most jobs that a GPU samples together"),
    "workers": Option(_count, "N", "how many jobs run at once; on a cluster, the most that do"),
    "ray": Option(_matching(r"auto|[\w.-]+:\d+|\[[\da-f:]+]:\d+", ADDRESSES), "ADDRESS", f"a Ray cluster: {ADDRESSES}"),
    "memory_cache": Option(_size, "SIZE", "the most memory that cached results take"),
    "disk_cache": Option(_size, "SIZE", "the most disk that cached results take"),
    "model_memory": Option(_size, "SIZE", "the most device memory that loaded models take"),
}


def variable(name: str) -> str:
    return f"LATENTLOOM_{name.upper()}"


@dataclass(frozen=True)
class Settings:
    data: Path
    models: Path
    output: Path
    plugins: Path
    memory_cache: int
    disk_cache: int = 10 * UNITS["G"]
    model_memory: int | None = None
    device: str = "auto"
    precision: str = "auto"
    fast: bool = False
    batch: int = 1
    workers: int | None = None
    ray: str | None = None

    @classmethod
    def resolve(cls, **given: object) -> Self:
        if unknown := given.keys() - {field.name for field in fields(cls)}:
            raise LatentloomError(f"there is no setting {', '.join(unknown)}; there are {', '.join(OPTIONS)}")
        values = {}
        for name, option in OPTIONS.items():
            text = os.environ.get(variable(name), "") if given.get(name) is None else str(given[name])
            try:
                if text := text.strip():
                    values[name] = option.parse(text)
            except ValueError as error:
                raise LatentloomError(f"{name} cannot be {text!r}: {error}") from None
        data = values.get("data") or platformdirs.user_data_path("latentloom", appauthor=False)
        defaults = {"data": data} | {name: data / name for name in ("models", "output", "plugins")}
        # People point at a ComfyUI install as often as at its models folder.
        if (models := values.get("models")) and not (models / "checkpoints").exists() and (models / "models").is_dir():
            values["models"] = models / "models"
        return cls(**{**defaults, "memory_cache": ram.total() // 10, **values})
