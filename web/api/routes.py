"""The routes. Their docstrings are the descriptions in the OpenAPI document."""

import asyncio
import base64
import json
from dataclasses import asdict

from aiohttp import web

from latentloom.engine import formats, limits
from latentloom.engine.errors import BadValue, InvalidWorkflow
from latentloom.engine.formats import strict_json
from latentloom.engine.formats.schema import schema
from latentloom.engine.jobs.job import Job, Order, Refused, State
from latentloom.engine.jobs.orders import order_for
from latentloom.engine.keys import digest
from latentloom.engine.outputs import path_of
from latentloom.web.api import events, metrics, models, sweeps
from latentloom.web.api.openapi import Routes
from latentloom.web.api.submissions import checked, graph_in_file, graph_of, new_job, submission_in
from latentloom.web.api.views import as_json, job_view
from latentloom.web.bodies import Body, body, read
from latentloom.web.site import site_of

routes = Routes([*sweeps.routes.operations])

KEY = "Idempotency-Key"
LONGEST_KEY = 256
NODES_AND_FILES_IN_A_PAGE = 50_000
JOB = (models.Job,)
PICTURES = ("image/png", "image/jpeg", "image/webp")
SUBMISSION = (models.Submission, *PICTURES)


def _query(request: web.Request, model: type[Body]) -> Body:
    return model.model_validate({name: value for name, value in request.query.items() if name != "token"})


def _job(request: web.Request) -> Job:
    return site_of(request).jobs.get(request.match_info["id"])


def _show(request: web.Request, job: Job, status: int = 200) -> web.Response:
    jobs = site_of(request).jobs
    return as_json(job_view(jobs.get(job.id), jobs), status)


async def _submit(request: web.Request) -> tuple[Job, bool]:
    """The job, and whether it is new."""
    site, key = site_of(request), request.headers.get(KEY) or None
    if key and (len(key) > LONGEST_KEY or not key.isascii()):
        raise BadValue(f"an {KEY} is at most {LONGEST_KEY} ASCII characters")
    submission = await submission_in(request)
    extra = {"request": digest(submission.model_dump())} if key else {}
    # Before validating, since an input that the first job used may have gone by now.
    if key and (earlier := site.jobs.store.with_key(key)) and json.loads(site.jobs.order_of(earlier).extra) == extra:
        return earlier, False

    def planned() -> tuple[Job, Order]:
        program = checked(site, graph_of(site, submission))
        return new_job(program, idempotency_key=key), order_for(program, extra=extra)

    new, order = await asyncio.to_thread(planned)
    job = site.jobs.submit(new, order)
    return job, job is new


@routes.add("POST /v1/jobs", {201: JOB, 200: JOB}, body=SUBMISSION, headers=(KEY,))
async def submit(request: web.Request) -> web.Response:
    """Queue a job. Repeating a request with its Idempotency-Key gives the first job, with status 200."""
    job, is_new = await _submit(request)
    return _show(request, job, 201 if is_new else 200)


@routes.add("POST /v1/run", {200: (*JOB, "image/png"), 422: JOB}, body=SUBMISSION, headers=(KEY,))
async def run(request: web.Request) -> web.Response:
    """Queue a job and wait for it. The reply holds its files; with `Accept: image/png` it is the first picture.

    A job that fails or is cancelled gives 422. Hanging up does not cancel the job.
    """
    site = site_of(request)
    job = await site.jobs.finished((await _submit(request))[0].id)
    view = job_view(job, site.jobs)
    if job.state != State.DONE:
        return as_json(view, 422)
    files = [file for saved in job.report.saved.values() for file in saved.files]

    def reply() -> web.Response:
        if request.headers.get("Accept", "").startswith("image/png"):
            pngs = [file for file in files if file.filename.endswith(".png")]
            if not pngs:
                raise web.HTTPNotAcceptable(text=f"job {job.id} is done, but made no picture")
            first = min(pngs, key=lambda file: file.type != "output")
            data = path_of(site.folders, first).read_bytes()
            return web.Response(body=data, content_type="image/png", headers={"Content-Location": view.urls.self})
        room = limits.INLINE_BYTES
        for output, file in zip(view.outputs, files, strict=True):
            if (room := room - (path := path_of(site.folders, file)).stat().st_size) >= 0:
                output.data_base64 = base64.b64encode(path.read_bytes()).decode()
        return as_json(view)

    try:
        return await asyncio.to_thread(reply)
    except FileNotFoundError:
        raise Refused("not_found", f"the files of job {job.id} have been deleted") from None


@routes.add("POST /v1/validate", {200: (models.Verdict,)}, body=SUBMISSION)
async def check(request: web.Request) -> web.Response:
    """List every problem in a workflow, without running it."""

    def judge(submission: models.Submission) -> dict[str, object]:
        try:
            notices = checked(site := site_of(request), graph_of(site, submission)).graph.notices
        except InvalidWorkflow as error:
            return {"valid": False, "problems": [*map(asdict, error.problems)]}
        return {"valid": True, "problems": [], "notices": [*map(asdict, notices)]}

    return as_json(models.Verdict.model_validate(await asyncio.to_thread(judge, await submission_in(request))))


@routes.add(
    "POST /v1/convert", {200: ("application/json",)}, body=("application/json", *PICTURES), query=models.ConvertQuery
)
async def convert(request: web.Request) -> web.Response:
    """The body is a workflow file of any format, or a picture that holds one. The reply is that workflow, converted."""
    site, to = site_of(request), _query(request, models.ConvertQuery).to
    graph = await graph_in_file(site, await read(request, limits.UPLOAD_BYTES))
    text = await asyncio.to_thread(lambda: strict_json.standard(formats.write(graph, site.registry, to)))
    return web.json_response(text=text)


@routes.add("GET /v1/workflow.schema.json", {200: ("application/json",)})
async def get_schema(request: web.Request) -> web.Response:
    """The JSON Schema of our workflow file, with this server's plug-ins."""
    return web.json_response(schema(site_of(request).registry))


@routes.add("GET /v1/jobs", {200: (models.Page,)}, query=models.PageQuery)
async def list_jobs(request: web.Request) -> web.Response:
    """Jobs, newest first, a page at a time. A page of very large jobs holds fewer than `limit`."""
    query, jobs = _query(request, models.PageQuery), site_of(request).jobs
    page, last, room = models.Page(jobs=[], next_cursor=None), None, NODES_AND_FILES_IN_A_PAGE
    for job in jobs.store.newest(query.status, query.cursor):
        if len(page.jobs) == query.limit or room <= 0:
            page.next_cursor = last
            break
        page.jobs.append(view := job_view(job, jobs))
        last, room = job.serial, room - len(view.nodes) - len(view.outputs)
    return as_json(page)


@routes.add("GET /v1/jobs/{id}", {200: JOB})
async def get_job(request: web.Request) -> web.Response:
    """A job's state and outputs, and each node's time and cache status."""
    return _show(request, _job(request))


@routes.add("DELETE /v1/jobs/{id}", {204: ()})
async def forget_job(request: web.Request) -> web.Response:
    """Remove a finished job from the history. Its files stay."""
    if not (job := _job(request)).state.is_final:
        raise Refused("conflict", f"job {job.id} is still {job.state}; cancel it first")
    site_of(request).jobs.store.forget([job.id])
    return web.Response(status=204)


@routes.add("GET /v1/jobs/{id}/workflow", {200: ("application/json",)})
async def get_workflow(request: web.Request) -> web.Response:
    """The job's workflow in our format, with its inputs set."""
    return web.json_response(text=site_of(request).jobs.order_of(_job(request)).workflow)


@routes.add("GET /v1/jobs/{id}/events", {200: ("text/event-stream",)})
async def follow_job(request: web.Request) -> web.StreamResponse:
    """Server-sent events: `status` (the job, first and at each change), `progress`, `preview`, `loss` and `output`."""
    return await events.stream(request, site_of(request).jobs, _job(request))


@routes.add("POST /v1/jobs/{id}/cancel", {200: JOB})
async def cancel_job(request: web.Request) -> web.Response:
    """Cancel a job. A running one stops after its current step; a finished one stays as it is."""
    site_of(request).jobs.cancel(job := _job(request))
    return _show(request, job)


@routes.add("POST /v1/jobs/{id}/retry", {201: JOB})
async def retry_job(request: web.Request) -> web.Response:
    """Queue a finished job again, as a new job."""
    return _show(request, site_of(request).jobs.retry(_job(request)), 201)


@routes.add("POST /v1/jobs/{id}/move", {200: JOB}, body=(models.Move,))
async def move_job(request: web.Request) -> web.Response:
    """Give a queued job another place in the queue."""
    move = await body(request, models.Move)
    site_of(request).jobs.move(job := _job(request), move.position)
    return _show(request, job)


@routes.add("GET /v1/queue", {200: (models.Queue,)})
async def get_queue(request: web.Request) -> web.Response:
    """What is running and what waits."""
    jobs = site_of(request).jobs
    return as_json(models.Queue(paused=jobs.is_paused, running=[*jobs.running], queued=jobs.store.queued_ids()))


@routes.add("POST /v1/queue/pause", {200: (models.Queue,)})
async def pause(request: web.Request) -> web.StreamResponse:
    """Start no more jobs, even after a restart, until the queue is resumed."""
    site_of(request).jobs.pause(True)
    return await get_queue(request)


@routes.add("POST /v1/queue/resume", {200: (models.Queue,)})
async def resume(request: web.Request) -> web.StreamResponse:
    """Start jobs again."""
    site_of(request).jobs.pause(False)
    return await get_queue(request)


@routes.add("GET /v1/workers", {200: (models.Workers,)})
async def list_workers(request: web.Request) -> web.Response:
    """The workers that are ready, and their jobs."""
    members = site_of(request).jobs.crew.members.values()
    return as_json(models.Workers(workers=[models.Worker(name=one.link.name, jobs=one.jobs) for one in members]))


@routes.add("GET /v1/health", {200: (models.Health,), 503: (models.Health,)})
async def health(request: web.Request) -> web.Response:
    """503 while no worker is ready."""
    workers = len(site_of(request).jobs.crew.members)
    return as_json(models.Health(healthy=workers > 0, workers=workers), 200 if workers else 503)


@routes.add("GET /metrics", {200: ("text/plain",)})
async def get_metrics(request: web.Request) -> web.Response:
    """Metrics for Prometheus."""
    return web.Response(text=metrics.exposition(site_of(request).jobs), headers={"Content-Type": metrics.CONTENT_TYPE})


@routes.add("GET /v1/openapi.json", {200: ("application/json",)})
async def get_openapi(request: web.Request) -> web.Response:
    """This document."""
    return web.json_response(routes.document())
