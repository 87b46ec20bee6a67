"""Starting the server."""

import gc
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path

from latentloom import pools, wiring
from latentloom.diffusion import checkpoint, prompt, ram
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.header import is_pickle
from latentloom.diffusion.values import WeightsFile
from latentloom.engine.jobs.cluster_folders import HostFolders
from latentloom.engine.jobs.previews import keep_within
from latentloom.engine.jobs.service import JobService
from latentloom.engine.jobs.store import Store
from latentloom.nodes.catalogue import CATALOGUE
from latentloom.settings import Settings
from latentloom.web import guard, server
from latentloom.web.site import Site


def serve(settings: Settings, host: str, port: int, token: str, previews: bool, origins: Sequence[str] = ()) -> None:
    gc.set_threshold(2000)  # not the command line's rare collections: a dropped connection leaves reference cycles
    allowed = frozenset(origin.lower().rstrip("/") for origin in origins)
    guard.check_exposure(host, token, allowed)
    with closing(server.listen(host, port)) as listener, closing(Store(settings.data / "jobs.db")) as store:
        jobs, pool = JobService(store), pools.make_pool(settings, wiring.make_folders)
        registry, folders = wiring.make_registry(settings), wiring.make_folders(settings)
        if settings.ray:
            folders = HostFolders.around(folders, stock=lambda: jobs.crew.stock)
        chores = pool, partial(keep_within, settings.disk_cache // 10, folders.root("temp"))
        site = Site(jobs, registry, folders, CATALOGUE, token, allowed, previews, _count_tokens, _family_of, _ram)
        server.run(site, chores, listener)


def _ram() -> tuple[int, int]:
    return ram.total(), ram.free()


@lru_cache(maxsize=1024)
def _count_tokens(text: str) -> int:
    """An embedding counts as one, since only its file knows better."""
    from latentloom.diffusion.tokenizer import token_ids  # slow to import, and only the editor needs it

    return sum(1 if span.is_embedding else len(token_ids(span.text)) for span in prompt.parse(text))


def _family_of(path: Path) -> str:
    return checkpoint.check(path) if path.is_dir() else _family_in(WeightsFile.at(path))


@lru_cache(maxsize=1024)
def _family_in(file: WeightsFile) -> str:
    """Only torch could read a pickle, and most are from the first family's days."""
    return SD1.name if is_pickle(file.path) else checkpoint.check(file.path)
