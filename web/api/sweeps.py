"""Sweeps: many jobs from one request, and their grid."""

import asyncio
import uuid

from aiohttp import web

from latentloom.engine import grids, picture_bytes, rows, sweeps
from latentloom.engine.jobs.job import Job, Order, Refused, Sweep, SweepCell
from latentloom.engine.jobs.orders import order_for
from latentloom.web.api import models
from latentloom.web.api.openapi import Routes
from latentloom.web.api.submissions import checked, graph_of, new_job
from latentloom.web.api.views import as_json, job_view
from latentloom.web.bodies import with_body
from latentloom.web.site import Site, site_of

routes = Routes()

SWEEP = (models.Sweep,)
JOBS_BETWEEN_PAUSES = 50


@routes.add("POST /v1/sweeps", {201: SWEEP}, body=(models.SweepSubmission,))
async def submit_sweep(request: web.Request) -> web.Response:
    """Queue a job for each combination of values and each row, in the order that swaps models least.

    A bad value on an axis refuses the whole sweep. A bad row fails alone.
    """
    site = site_of(request)
    sweep, jobs = await with_body(request, models.SweepSubmission, lambda submission: _planned(site, submission))
    site.jobs.submit_sweep(sweep, jobs)
    return await _show(site, sweep, 201)


@routes.add("GET /v1/sweeps/{id}", {200: SWEEP})
async def get_sweep(request: web.Request) -> web.Response:
    """A sweep's cells, each with its job."""
    return await _show(site_of(request), _sweep(request))


@routes.add("GET /v1/sweeps/{id}/grid", {200: ("image/png",)})
async def get_grid(request: web.Request) -> web.Response:
    """The labelled grid of the cells that have finished."""
    site, sweep = site_of(request), _sweep(request)
    paths = [
        grids.main_picture(site.folders, job.report.saved.values() if job else ()) for job in await _jobs(site, sweep)
    ]
    places = [cell.values for cell in sweep.cells]
    data = await asyncio.to_thread(lambda: picture_bytes.encode_png(grids.grid(sweep.axes, places, paths), {}))
    return web.Response(body=data, content_type="image/png", headers={"Cache-Control": "no-store"})


@routes.add("POST /v1/sweeps/{id}/cancel", {200: SWEEP})
async def cancel_sweep(request: web.Request) -> web.Response:
    """Cancel the jobs that have not finished."""
    site, sweep = site_of(request), _sweep(request)
    site.jobs.cancel(*filter(None, (site.jobs.find(cell.job) for cell in sweep.cells if cell.job)))
    return await _show(site, sweep)


def _planned(site: Site, submission: models.SweepSubmission) -> tuple[Sweep, list[tuple[Job, Order]]]:
    graph, sweep_id = graph_of(site, submission), str(uuid.uuid4())
    axes = sweeps.axes_of(submission.sweep)
    table = None if submission.rows is None else [rows.row_of(*pair) for pair in enumerate(submission.rows, 1)]
    axes, cells = sweeps.cells_of(graph, axes, table, lambda values: checked(site, graph.with_values(values)))
    jobs = {i: (new_job(c.program, sweep=sweep_id), order_for(c.program)) for i, c in enumerate(cells) if c.program}
    records = [
        SweepCell(dict(cell.place), jobs[index][0].id if cell.program else None, str(cell.error or "") or None)
        for index, cell in enumerate(cells)
    ]
    return Sweep(sweep_id, axes, records), [jobs[index] for index, _ in sweeps.running_order(cells)]


def _sweep(request: web.Request) -> Sweep:
    if sweep := site_of(request).jobs.store.sweep(request.match_info["id"]):
        return sweep
    raise Refused("not_found", "there is no such sweep")


async def _jobs(site: Site, sweep: Sweep) -> list[Job | None]:
    jobs = []
    for count, cell in enumerate(sweep.cells, 1):
        jobs.append(site.jobs.find(cell.job) if cell.job else None)
        if count % JOBS_BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)  # let other requests in
    return jobs


async def _show(site: Site, sweep: Sweep, status: int = 200) -> web.Response:
    jobs, url = await _jobs(site, sweep), f"/v1/sweeps/{sweep.id}"
    cells = [
        {"values": cell.values, "job": job and job_view(job, site.jobs), "error": cell.error}
        for cell, job in zip(sweep.cells, jobs, strict=True)
    ]
    view = {
        "id": sweep.id,
        "axes": [{"name": name, "values": values} for name, values in sweep.axes.items()],
        "cells": cells,
        "is_finished": all(job.state.is_final for job in jobs if job),
        "urls": {"self": url, "grid": f"{url}/grid", "cancel": f"{url}/cancel"},
    }
    return as_json(models.Sweep.model_validate(view), status)
