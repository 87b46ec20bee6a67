"""What every route works with, and how a request's JSON becomes an order."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel

from latentloom.engine import limits
from latentloom.engine.folders import Folders, Offer
from latentloom.engine.formats import strict_json
from latentloom.engine.inputs import File, Folder
from latentloom.engine.jobs.service import JobService, Pool
from latentloom.engine.node import Registry

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)

LARGEST_BODY_HANDLED_INLINE = 32 << 10


@dataclass(frozen=True)
class Site:
    jobs: JobService
    pool: Pool
    registry: Registry
    folders: Folders
    catalogue: Mapping[str, Mapping[str, Offer]]  # the files that a job may download, by folder
    token: str
    sends_previews: bool  # on every WebSocket, and not only those that ask
    count_tokens: Callable[[str], int]  # of a prompt
    family_of: Callable[[Path], str]  # a checkpoint; it raises for one that cannot be run


SITE = web.AppKey("site", Site)


def site_of(request: web.Request) -> Site:
    return request.config_dict[SITE]


def names_for(kind: File, folders: Folders) -> list[str]:
    return folders.subfolders(kind.folder) if isinstance(kind, Folder) else folders.names(kind.folder)


async def body(request: web.Request, model: type[Body]) -> Body:
    if (request.content_length or 0) > limits.WORKFLOW_BYTES:
        raise web.HTTPRequestEntityTooLarge(limits.WORKFLOW_BYTES, request.content_length or 0)
    data = await request.read()

    def parse() -> Body:
        return model.model_validate(strict_json.parse(data, "the request") if data else {})

    return parse() if len(data) <= LARGEST_BODY_HANDLED_INLINE else await asyncio.to_thread(parse)


async def with_body(request: web.Request, model: type[Body], use: Callable[[Body], T]) -> T:
    """`use` runs in a thread, since checking even a small workflow may mean searching a large folder."""
    return await asyncio.to_thread(use, await body(request, model))
