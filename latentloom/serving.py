"""Starting the server."""

from contextlib import closing
from functools import partial

from latentloom import wiring
from latentloom.engine.jobs.service import JobService
from latentloom.engine.jobs.store import Store
from latentloom.nodes.catalogue import CATALOGUE
from latentloom.settings import Settings
from latentloom.web import server
from latentloom.web.site import Site


def serve(settings: Settings, host: str, port: int, token: str, previews: bool) -> None:
    with closing(server.listen(host, port, token)) as listener, closing(Store(settings.data / "jobs.db")) as store:
        jobs = JobService(store, partial(wiring.make_worker, settings))
        site = Site(jobs, wiring.make_registry(settings), wiring.make_folders(settings), CATALOGUE, token, previews)
        server.run(site, listener)
