"""A job as our API shows it."""

from typing import Any, Literal
from urllib.parse import quote, urlencode

from aiohttp import web
from pydantic import BaseModel

from latentloom.engine import pictures
from latentloom.engine.events import Saved
from latentloom.engine.jobs.job import Job, Report, State
from latentloom.engine.jobs.service import JobService
from latentloom.web.api import models

TYPES: dict[str, Literal["image", "latent", "text"]] = {"images": "image", "latents": "latent", "texts": "text"}


def as_json(model: BaseModel, status: int = 200) -> web.Response:
    return web.json_response(text=model.model_dump_json(), status=status)


def job_view(job: Job, jobs: JobService) -> models.Job:
    job = jobs.running.get(job.id, job)
    report, url = job.report, f"/v1/jobs/{quote(job.id, safe='')}"
    place = {"node_id": report.current, "class_type": report.types.get(report.current or "")}
    return models.Job.model_validate(
        {
            "id": job.id,
            "status": job.state,
            "created_at": job.created,
            "started_at": job.started,
            "completed_at": job.finished,
            "queue_position": jobs.dispatcher.position(job.id),
            "hindrance": jobs.hindrance(job.id),
            "progress": progress_view(report) if job.state == State.RUNNING else None,
            "outputs": [output for node, saved in report.saved.items() for output in output_views(node, saved)],
            "nodes": _node_views(job),
            "error": report.failure and vars(report.failure) | place,
            "notices": report.notices,
            "sweep": job.sweep,
            "urls": {"self": url, "events": f"{url}/events", "cancel": f"{url}/cancel"},
        }
    )


def progress_view(report: Report) -> models.Progress:
    done, total = len(report.seconds), len(report.types) - len(report.cached)
    step, steps = report.step or (None, None)
    return models.Progress(
        value=(done + (step or 0) / (steps or 1)) / max(total, 1),
        nodes_done=done,
        nodes_total=total,
        current_node=report.current,
        current_node_class=report.types.get(report.current or ""),
        step=step,
        steps=steps,
    )


def output_views(node: str, saved: Saved) -> list[models.Output]:
    return [
        models.Output(
            node_id=node,
            output=saved.name,
            name=file.filename,
            type=TYPES.get(saved.kind, "file"),
            content_type=pictures.media_type(file.filename),
            url=f"/view?{urlencode(vars(file))}",
        )
        for file in saved.files
    ]


def _node_views(job: Job) -> dict[str, Any]:
    report = job.report
    statuses = dict.fromkeys(report.cached, "cached") | dict.fromkeys(report.seconds, "ran")
    if report.current:
        statuses[report.current] = "stopped" if job.state.is_final else "running"
    return {
        node: {
            "class_type": kind,
            "status": statuses.get(node, "not_run"),
            "seconds": report.seconds.get(node),
            "losses": report.losses.get(node, []),
        }
        for node, kind in report.types.items()
    }
