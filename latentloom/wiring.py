"""Settings in, the engine's parts out."""

import atexit
import gc
from dataclasses import replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from latentloom import diffusion, engine, nodes
from latentloom.diffusion.cpu.heap import keep_freed_memory
from latentloom.engine import model_paths
from latentloom.engine.cache import Cache
from latentloom.engine.executor import Executor
from latentloom.engine.folders import Folders
from latentloom.engine.keys import content_digest, digest
from latentloom.engine.node import NodeType
from latentloom.engine.plugins import with_plugins
from latentloom.nodes.catalogue import from_catalogue, from_catalogue_or_hub
from latentloom.nodes.runtime import Runtime
from latentloom.settings import Settings

LIBRARIES_THAT_SHAPE_RESULTS = (
    "diffusers",
    "kornia",
    "numpy",
    "pillow",
    "scipy",
    "spandrel",
    "tokenizers",
    "torch",
    "torchmetrics",
    "torchsde",
    "transformers",
)


@cache
def build() -> str:
    """A digest of all the code behind the nodes, so that no upgrade can meet an older version's results."""
    sources = (path for package in (diffusion, engine, nodes) for path in Path(package.__path__[0]).rglob("*.py"))
    return digest([sorted(map(content_digest, sources)), [*map(_version, LIBRARIES_THAT_SHAPE_RESULTS)]])


def _version(name: str) -> list[str]:
    return [found.version for found in distributions(name=name)]  # none, for an extra that is not installed


def calm_the_collector() -> None:
    """For a process of our own. Walking the objects that torch and diffusers import costs a quarter of a first run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def make_registry(settings: Settings) -> dict[str, NodeType]:
    return with_plugins(nodes.BUILT_IN, settings.plugins)


def make_folders(settings: Settings) -> Folders:
    return Folders(settings.models, settings.data, settings.output, from_catalogue, model_paths.beside(settings.models))


def make_owners_folders(settings: Settings) -> Folders:
    """For the person at the keyboard, who may name any model on the Hub."""
    return replace(make_folders(settings), downloadable=from_catalogue_or_hub)


def make_executor(settings: Settings) -> Executor:
    keep_freed_memory()
    results = Cache(settings.data / "cache", settings.memory_cache, settings.disk_cache)
    runtime = Runtime(
        settings.device, settings.precision, settings.model_memory, results.disk, build(), settings.fast, settings.batch
    )
    return Executor(results, {Runtime: runtime}, build())
