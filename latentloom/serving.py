"""Starting the server."""

from contextlib import closing
from functools import lru_cache
from pathlib import Path

from latentloom import pools, wiring
from latentloom.diffusion import prompt
from latentloom.diffusion.families.sdxl import CLIP_G
from latentloom.diffusion.header import is_pickle, read_shapes, under
from latentloom.diffusion.values import WeightsFile
from latentloom.engine.jobs.cluster_folders import HostFolders
from latentloom.engine.jobs.service import JobService
from latentloom.engine.jobs.store import Store
from latentloom.nodes.catalogue import CATALOGUE
from latentloom.settings import Settings
from latentloom.web import server
from latentloom.web.site import Site


def serve(settings: Settings, host: str, port: int, token: str, previews: bool) -> None:
    with closing(server.listen(host, port, token)) as listener, closing(Store(settings.data / "jobs.db")) as store:
        jobs, pool = JobService(store), pools.make_pool(settings, wiring.make_folders)
        registry, folders = wiring.make_registry(settings), wiring.make_folders(settings)
        if settings.ray:
            folders = HostFolders.around(folders, stock=lambda: jobs.crew.stock)
        server.run(Site(jobs, pool, registry, folders, CATALOGUE, token, previews, _count_tokens, _is_sdxl), listener)


@lru_cache(maxsize=1024)
def _count_tokens(text: str) -> int:
    """An embedding counts as one, since only its file knows better."""
    from latentloom.diffusion.tokenizer import token_ids  # slow to import, and only the editor needs it

    return sum(1 if span.is_embedding else len(token_ids(span.text)) for span in prompt.parse(text))


def _is_sdxl(checkpoint: Path) -> bool:
    if checkpoint.is_dir():
        return (checkpoint / CLIP_G.folder).is_dir()
    return not is_pickle(checkpoint) and bool(under(read_shapes(WeightsFile.at(checkpoint)), CLIP_G.prefixes[0]))
