"""The workers that the settings ask for: processes on this machine, or actors on a Ray cluster."""

import json
import logging
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec

import psutil

from latentloom import wiring
from latentloom.diffusion import ram
from latentloom.engine import limits
from latentloom.engine.errors import LatentloomError
from latentloom.engine.folders import Folders
from latentloom.engine.jobs.cluster_folders import GuestFolders
from latentloom.engine.jobs.process import Post, keep_filled
from latentloom.engine.jobs.service import Pool
from latentloom.engine.jobs.worker import Worker
from latentloom.engine.keys import digest
from latentloom.settings import Settings

log = logging.getLogger(__name__)

# What shapes a picture is the server's to say. Folders and budgets are each machine's own.
SENT_TO_CLUSTER = ("precision", "fast", "batch")
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
LIST_GPUS = """from torch import cuda
print([cuda.get_device_properties(gpu).total_memory for gpu in range(cuda.device_count())])"""

MakeFolders = Callable[[Settings], Folders]


def make_pool(settings: Settings, make_folders: MakeFolders) -> Pool:
    if not settings.ray:
        if (settings.workers or 0) > limits.LOCAL_WORKERS:
            raise LatentloomError(f"the limit is {limits.LOCAL_WORKERS} workers on one machine")
        return partial(keep_filled, posts(settings, make_folders))
    if not find_spec("ray"):
        raise LatentloomError('--ray needs the ray extra: run pip install ".[ray]" in Latentloom\'s folder')
    from latentloom.engine.jobs.ray_pool import RayPool, connect

    connect(settings.ray)
    origin = digest((platform.node(), settings.data, settings.output))[:16]
    choices = {name: getattr(settings, name) for name in SENT_TO_CLUSTER}
    make_guest = partial(_make_guest, version("latentloom"), make_folders, origin, choices)
    return RayPool(make_guest, make_folders(settings), settings.device, settings.workers)


def posts(settings: Settings, make_folders: MakeFolders) -> Iterator[Post]:
    """One for each GPU; or `workers` of them, which take the GPUs in turn or else divide the cores."""

    def post(index: int, own: Settings, environment: Mapping[str, str]) -> Post:
        return Post(f"number {index + 1}", partial(_make_worker, own, make_folders), environment)

    is_pinned = settings.device not in ("auto", "cuda")
    if settings.workers in (None, 1):
        yield post(0, settings, {})  # at once, since counting GPUs takes seconds
        if settings.workers or is_pinned:
            return
    gpus = gpu_memories() if settings.device.startswith(("auto", "cuda")) else []
    count = settings.workers or len(gpus)
    visible = os.environ[VISIBLE_GPUS].split(",") if VISIBLE_GPUS in os.environ else [*map(str, range(len(gpus)))]
    for index in range(0 if settings.workers else 1, count):
        environment = _threading(count)
        memory, on_device = min(gpus, default=ram.total()), count
        if gpus and not is_pinned:
            gpu = index % len(gpus)
            environment[VISIBLE_GPUS], memory, on_device = visible[gpu], gpus[gpu], len(range(gpu, count, len(gpus)))
        yield post(index, _sharing(settings, count, on_device, memory), environment)


def gpu_memories() -> list[int]:
    """The server never imports torch, so another process is asked. That may outlast it, and is kept off its log."""
    if sys.platform == "darwin" or version("torch").endswith("+cpu"):
        return []
    answer = subprocess.run([sys.executable, "-P", "-c", LIST_GPUS], stdin=subprocess.DEVNULL, capture_output=True)
    if answer.returncode > 0:  # and not ended by a signal, such as Ctrl+C
        log.warning("The GPUs could not be counted:\n%s", answer.stderr.decode(errors="replace"))
    return [] if answer.returncode else json.loads(answer.stdout.splitlines()[-1])


def _threading(workers: int) -> dict[str, str]:
    share = max(1, _cores() // workers)
    environment = {"OMP_NUM_THREADS": (threads := os.environ.get("OMP_NUM_THREADS") or str(share))}
    if threads.isdecimal() and int(threads) > share:  # threads that spin while they wait would keep the rest waiting
        environment["OMP_WAIT_POLICY"] = os.environ.get("OMP_WAIT_POLICY", "PASSIVE")
    return environment


def _cores() -> int:
    allowed = os.cpu_count() or 1
    if sys.platform == "linux":
        allowed = len(os.sched_getaffinity(0))
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def _sharing(settings: Settings, on_machine: int, on_device: int, device_memory: int) -> Settings:
    """One worker's part of the budgets."""
    if on_device > 1:
        whole = device_memory // 2 if settings.model_memory is None else settings.model_memory
        settings = replace(settings, model_memory=whole // on_device)
    return replace(settings, memory_cache=settings.memory_cache // on_machine)


def _make_worker(settings: Settings, make_folders: MakeFolders) -> Worker:
    wiring.calm_the_collector()
    return Worker(wiring.make_registry(settings), make_folders(settings), wiring.make_executor(settings))


def _make_guest(
    release: str,
    make_folders: MakeFolders,
    origin: str,
    choices: Mapping[str, object],
    on_machine: int,
    is_on_cpu: bool,
) -> Worker:
    if (installed := version("latentloom")) != release:
        raise LatentloomError(f"{platform.node()} has Latentloom {installed}, and needs the server's {release}")
    own = Settings.resolve(**choices, device="cpu" if is_on_cpu else "cuda")
    own = _sharing(own, on_machine, on_machine if is_on_cpu else 1, ram.total())
    places = {"output": own.data / "outgoing", "copies": own.data / "guests" / origin}
    return _make_worker(own, lambda settings: GuestFolders.around(make_folders(settings), **places))
