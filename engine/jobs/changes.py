"""How a job changes with what its worker reports."""

import math
import time
from dataclasses import replace

from latentloom.engine.events import Event, NodeFinished, NodeStarted, Planned, Progress
from latentloom.engine.jobs.job import Failure, Job, Report, State

ATTEMPTS = 3
LOSSES_KEPT = 400  # for each node


def record(report: Report, event: Event) -> None:
    match event:
        case Planned(cached, _, types):
            report.cached, report.types = list(cached), dict(types)
        case NodeStarted(node):
            report.current = node
        case Progress(node, done, total, _, loss):
            report.step = (done, total)
            if loss is not None and done % max(1, math.ceil(total / LOSSES_KEPT)) == 0:
                report.losses.setdefault(node, []).append((done, loss))
        case NodeFinished(node, seconds, saved):
            report.seconds[node], report.current, report.step = round(seconds, 6), None, None
            if saved:
                report.saved[node] = saved


def ended(job: Job, state: State, failure: Failure | None = None) -> Job:
    return replace(job, state=state, finished=time.time(), report=replace(job.report, failure=failure))


def requeued(job: Job) -> Job:
    """The files that it has delivered stay its own, and are not made again."""
    report = Report(notices=job.report.notices, saved=job.report.saved)
    return replace(job, state=State.QUEUED, started=None, report=report)


def after_crash(job: Job, failure: Failure) -> Job:
    job = replace(job, crashes=job.crashes + 1)
    if job.is_cancelling:
        return ended(job, State.CANCELLED)
    if job.crashes < ATTEMPTS:
        return requeued(job)
    return ended(job, State.FAILED, replace(failure, message=f"{failure.message} (tried {ATTEMPTS} times)"))
