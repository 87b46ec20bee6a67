"""What every route works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from latentloom.engine.folders import Folders, Offer
from latentloom.engine.inputs import File, Folder
from latentloom.engine.jobs.service import JobService
from latentloom.engine.node import Registry


@dataclass(frozen=True)
class Site:
    jobs: JobService
    registry: Registry
    folders: Folders
    catalogue: Mapping[str, Mapping[str, Offer]]  # the files that a job may download, by folder
    token: str
    origins: frozenset[str]  # of the other sites whose pages may use the server; * for all
    sends_previews: bool  # on every WebSocket, and not only those that ask
    count_tokens: Callable[[str], int]  # of a prompt
    family_of: Callable[[Path], str]  # a checkpoint; it raises for one that cannot be run
    ram: Callable[[], tuple[int, int]]  # the bytes in all, and those that are free


SITE = web.AppKey("site", Site)


def site_of(request: web.Request) -> Site:
    return request.config_dict[SITE]


def names_for(kind: File, folders: Folders) -> list[str]:
    return folders.subfolders(kind.folder) if isinstance(kind, Folder) else folders.names(kind.folder)
