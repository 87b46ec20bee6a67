"""From a request to a checked workflow."""

import asyncio
from typing import Any

from aiohttp import web

from latentloom.engine import formats
from latentloom.engine.formats import native
from latentloom.engine.graph import Graph
from latentloom.engine.jobs.job import Job, Report
from latentloom.engine.validation import Program, validate
from latentloom.web import bodies
from latentloom.web.api import models
from latentloom.web.site import Site, site_of


async def graph_in_file(site: Site, data: bytes) -> Graph:
    return await asyncio.to_thread(formats.read_bytes, data, "the file", site.registry, site.folders.workflows)


async def submission_in(request: web.Request) -> models.Submission:
    """The body may also be a picture that holds a workflow."""
    if (data := await bodies.read(request)).startswith(formats.PICTURE_MAGIC):
        return models.Submission(workflow=native.write(await graph_in_file(site_of(request), data)), inputs={})
    return await bodies.parsed(data, models.Submission)


def graph_of(site: Site, submission: models.Submission) -> Graph:
    return formats.read(submission.workflow, site.registry, site.folders.workflows).with_values(submission.inputs)


def checked(site: Site, graph: Graph) -> Program:
    return validate(graph, site.registry, site.folders)


def new_job(program: Program, **fields: Any) -> Job:
    return Job(report=Report(notices=[*map(str, program.graph.notices)]), **fields)
