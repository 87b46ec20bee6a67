"""Reading a request's body, within the limits."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel, BeforeValidator

from latentloom.engine import limits
from latentloom.engine.formats import strict_json

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)

LARGEST_BODY_HANDLED_INLINE = 32 << 10
MOST_ENTRIES = 10_000


def few(value: T) -> T:
    """Pydantic makes a kilobyte of error for each bad entry, and looks at a length only afterwards."""
    if isinstance(value, list | dict) and len(value) > MOST_ENTRIES:
        raise ValueError(f"the limit is {MOST_ENTRIES:,} entries")
    return value


Few = BeforeValidator(few)


def check_length(length: int | None, most_bytes: int) -> None:
    if length and length > most_bytes:
        raise web.HTTPRequestEntityTooLarge(most_bytes, length)


async def read(request: web.Request, most_bytes: int = limits.WORKFLOW_BYTES) -> bytes:
    """Not by `request.clone(client_max_size=...)`: after a hang-up, a clone and its body stay in a reference cycle."""
    check_length(request.content_length, most_bytes)
    data = bytearray()
    async for piece in request.content.iter_any():
        data += piece
        check_length(len(data), most_bytes)
    return bytes(data)


async def parsed(data: bytes, model: type[Body]) -> Body:
    def parse() -> Body:
        return model.model_validate(few(strict_json.parse(data, "the request")) if data else {})

    return parse() if len(data) <= LARGEST_BODY_HANDLED_INLINE else await asyncio.to_thread(parse)


async def body(request: web.Request, model: type[Body]) -> Body:
    return await parsed(await read(request), model)


async def with_body(request: web.Request, model: type[Body], use: Callable[[Body], T]) -> T:
    """`use` runs in a thread, since checking even a small workflow may mean searching a large folder."""
    return await asyncio.to_thread(use, await body(request, model))
