"""What the editor shows while a workflow is typed: its problems, what would run, and the length of its prompts."""

import asyncio
import json
import threading
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from aiohttp import web

from latentloom.engine import formats, limits
from latentloom.engine.errors import InvalidWorkflow, Problem
from latentloom.engine.inputs import File, Text
from latentloom.engine.templates import filled_in, literals
from latentloom.engine.validation import validate
from latentloom.web.api.models import Submission
from latentloom.web.bodies import body, with_body
from latentloom.web.site import site_of
from latentloom.web.studio.downloads import missing_offer

routes = web.RouteTableDef()

_tokenizer = threading.Lock()  # its first use imports transformers, which two threads must not do at once


@routes.post("/studio/check")
async def check(request: web.Request) -> web.Response:
    """Needs no worker, so it answers at once."""
    site = site_of(request)

    def judge(submission: Submission) -> dict[str, Any]:
        problems: tuple[Problem, ...] = ()
        notices: tuple[Problem, ...] = ()
        offers = {}
        try:
            graph = formats.read(submission.workflow, site.registry, site.folders.workflows)
            notices = graph.notices
            for _, kind, name in literals(graph, site.registry):
                if isinstance(kind, File) and (offer := missing_offer(site, kind.folder, str(name))):
                    offers[kind.folder, str(name)] = offer
            program = validate(graph, site.registry, site.folders)
            notices, needed = program.graph.notices, {download.path for download in program.downloads}
            offers = {key: offer for key, offer in offers.items() if site.folders.find(*key) in needed}
        except InvalidWorkflow as error:
            problems = error.problems
        return {
            "problems": [*map(asdict, problems)],
            "notices": [*map(asdict, notices)],
            "downloads": [*offers.values()],
        }

    return web.json_response(await with_body(request, Submission, judge))


@routes.post("/studio/plan")
async def plan(request: web.Request) -> web.Response:
    """A verdict for each node that the outputs need; or null, for a workflow that cannot run."""
    workflow = (await body(request, Submission)).workflow
    verdicts = await site_of(request).jobs.crew.explain(await asyncio.to_thread(json.dumps, workflow))
    return web.json_response(verdicts and [*map(vars, verdicts)])


@routes.post("/studio/tokens")
async def tokens(request: web.Request) -> web.Response:
    """The length of each prompt, with its {a|b} chosen as a run would choose them."""
    site = site_of(request)

    def count(submission: Submission) -> list[dict[str, Any]]:
        counts = []
        with suppress(InvalidWorkflow), _tokenizer:
            graph = filled_in(formats.read(submission.workflow, site.registry), site.registry)
            for (node, name), kind, text in literals(graph, site.registry):
                is_prompt = isinstance(kind, Text) and kind.multiline
                if is_prompt and isinstance(text, str) and len(text) <= limits.TEXT_CHARACTERS:
                    with suppress(ValueError):  # the check reports it
                        counts.append({"node": node, "input": name, "tokens": site.count_tokens(text)})
        return counts

    return web.json_response(await with_body(request, Submission, count))
