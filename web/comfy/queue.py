"""Submitting, listing and stopping jobs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from latentloom.engine import formats
from latentloom.engine.errors import BadValue, InvalidWorkflow, Problem, brief
from latentloom.engine.graph import Graph
from latentloom.engine.jobs.job import Job, Order, Report
from latentloom.engine.jobs.orders import order_for
from latentloom.engine.validation import validate
from latentloom.web.bodies import Few, body, with_body
from latentloom.web.comfy import shapes
from latentloom.web.site import Site, site_of

log = logging.getLogger(__name__)
routes = web.RouteTableDef()

LONGEST_HISTORY_REPLY = 10_000
BYTES_BETWEEN_PAUSES = 1 << 18
FORGOTTEN_BETWEEN_PAUSES = 500
# Clients add these for Comfy's paid services. They must not be stored or shown to other clients.
SECRETS = {"auth_token_comfy_org", "api_key_comfy_org"}

Id = Annotated[str, StringConstraints(max_length=256)]
PngKeyword = Annotated[str, StringConstraints(pattern=r"^[ -~]{1,79}$")]


class Lenient(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class ExtraData(Lenient, extra="allow"):
    extra_pnginfo: Annotated[dict[PngKeyword, Any] | None, Few] = None
    client_id: Id | None = None


class Submission(Lenient):
    prompt: Any = None
    prompt_id: Id | None = None
    client_id: Id | None = None
    number: Annotated[float, Field(ge=-1e15, le=1e15)] | None = None
    front: bool | None = False
    extra_data: ExtraData | None = None
    partial_execution_targets: Annotated[list[str] | None, Few] = None


class Removal(Lenient):
    clear: bool = False
    delete: Annotated[list[str], Few] = Field(default_factory=list)


class Interruption(Lenient):
    prompt_id: str | None = None


class Freeing(Lenient):
    unload_models: bool = False
    free_memory: bool = False


class HistoryQuery(BaseModel):
    max_items: Annotated[int, Field(ge=0)] = LONGEST_HISTORY_REPLY
    offset: Annotated[int, Field(lt=2**63)] = -1


@routes.post("/prompt")
async def submit(request: web.Request) -> web.Response:
    site = site_of(request)

    def check(submission: Submission) -> tuple[Submission, Job, Order]:
        if submission.prompt is None:
            raise InvalidWorkflow(Problem("invalid_prompt", 'the request has no "prompt"'))
        graph = formats.read(submission.prompt, site.registry, site.folders.workflows)
        program = validate(_keeping(graph, submission.partial_execution_targets, site), site.registry, site.folders)
        given = submission.extra_data or ExtraData()
        job = Job(
            client=submission.client_id or given.client_id, report=Report(notices=[*map(str, program.graph.notices)])
        )
        extra = {key: value for key, value in given if value is not None and key not in SECRETS}
        prompt = submission.prompt if formats.is_comfy_api(submission.prompt) else None
        order = order_for(program, prompt, extra | {"client_id": job.client} if job.client else extra)
        return submission, replace(job, id=submission.prompt_id or job.id), order

    submission, job, order = await with_body(request, Submission, check)
    job = site.jobs.submit(job, order, submission.number, bool(submission.front))
    for notice in job.report.notices:  # since ComfyUI's clients will not show them
        log.warning("%s", notice)
    if site.jobs.crew.members and (hindrance := site.jobs.hindrance(job.id)):
        log.warning("Job %s is %s.", job.id, hindrance)
    notices = {"notices": job.report.notices} if job.report.notices else {}
    return web.json_response({"prompt_id": job.id, "number": job.number, "node_errors": {}, **notices})


def _keeping(graph: Graph, targets: list[str] | None, site: Site) -> Graph:
    """The graph without the output nodes that were not asked for."""
    if targets is None:
        return graph
    outputs = {key for key, node in graph.nodes.items() if (kind := site.registry.get(node.type)) and kind.is_output}
    if strays := set(targets) - outputs:
        raise BadValue(f"partial_execution_targets names {brief(min(strays))}, which is not an output node")
    dropped = outputs - set(targets)
    return replace(graph, nodes={key: node for key, node in graph.nodes.items() if key not in dropped}, inputs={})


@routes.get("/prompt")
async def queue_length(request: web.Request) -> web.Response:
    return web.json_response({"exec_info": {"queue_remaining": site_of(request).jobs.remaining}})


@routes.get("/queue")
async def queue(request: web.Request) -> web.Response:
    site = site_of(request)
    now, waiting = [*site.jobs.running.values()], map(site.jobs.find, site.jobs.store.queued_ids())
    running, pending = (_entries(site, jobs, shapes.queue_item) for jobs in (now, waiting))
    return _streamed(['{"queue_running": ['], running, ['], "queue_pending": ['], pending, ["]}"])


@routes.post("/queue")
async def remove_from_queue(request: web.Request) -> web.Response:
    removal, jobs = await body(request, Removal), site_of(request).jobs
    named = set(removal.delete)
    jobs.cancel(*(jobs.get(job_id) for job_id in jobs.store.queued_ids() if removal.clear or job_id in named))
    return web.Response()


@routes.get("/history")
async def history(request: web.Request) -> web.Response:
    site, query = site_of(request), HistoryQuery.model_validate(dict(request.query))
    ids = site.jobs.store.finished_ids(
        min(query.max_items, LONGEST_HISTORY_REPLY), query.offset if query.offset >= 0 else None
    )
    return _streamed("{", _entries(site, map(site.jobs.find, ids), shapes.history_entry), "}")


@routes.get("/history/{id}")
async def history_of_one(request: web.Request) -> web.Response:
    site = site_of(request)
    job = site.jobs.find(request.match_info["id"])
    finished = [job] if job and job.state.is_final else []
    return web.json_response(text=f"{{{''.join(_entries(site, finished, shapes.history_entry))}}}")


@routes.post("/history")
async def remove_from_history(request: web.Request) -> web.Response:
    removal, store = await body(request, Removal), site_of(request).jobs.store
    ids = store.finished_ids(-1, 0) if removal.clear else removal.delete
    for start in range(0, len(ids), FORGOTTEN_BETWEEN_PAUSES):
        store.forget(ids[start : start + FORGOTTEN_BETWEEN_PAUSES])
        await asyncio.sleep(0)
    return web.Response()


@routes.post("/interrupt")
async def interrupt(request: web.Request) -> web.Response:
    wanted, jobs = (await body(request, Interruption)).prompt_id, site_of(request).jobs
    jobs.cancel(*([job for job in jobs.running.values() if job.id == wanted] if wanted else jobs.computing))
    return web.Response()


@routes.post("/free")
async def free(request: web.Request) -> web.Response:
    freeing = await body(request, Freeing)
    if freeing.unload_models or freeing.free_memory:
        site_of(request).jobs.crew.release_memory()
    return web.Response()


def _entries(site: Site, jobs: Iterable[Job | None], shape: Callable[[Job, Order], str]) -> Iterator[str]:
    separator = ""
    for job in jobs:
        if job and (order := site.jobs.store.order(job)):
            yield separator + shape(job, order)
            separator = ", "


def _streamed(*texts: Iterable[str]) -> web.Response:
    """Sent as it is read, since 10,000 workflows need not fit in memory."""

    async def pieces() -> AsyncIterator[bytes]:
        piece = bytearray()
        for text in chain(*texts):
            piece += text.encode()
            if len(piece) > BYTES_BETWEEN_PAUSES:
                yield bytes(piece)
                piece.clear()
                await asyncio.sleep(0)  # let other requests in
        yield bytes(piece)

    return web.Response(body=pieces(), content_type="application/json", charset="utf-8")
