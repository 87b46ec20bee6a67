"""Jobs and errors in the shapes that ComfyUI's clients expect."""

import json
from collections.abc import Sequence
from typing import Any

from latentloom.engine.errors import Problem
from latentloom.engine.events import Saved
from latentloom.engine.jobs.job import Job, Order, State

Message = tuple[str, dict[str, Any]]


def refusal(code: str, message: str, problems: Sequence[Problem]) -> dict[str, Any]:
    if problems:
        general = (problem.code for problem in problems if problem.code in ("invalid_prompt", "prompt_no_outputs"))
        code = next(general, "prompt_outputs_failed_validation")
    node_errors: dict[str, Any] = {}
    for problem in problems:
        if problem.node is not None:
            blank: dict[str, Any] = {"errors": [], "dependent_outputs": [], "class_type": problem.node_type}
            error = {"type": problem.code, "message": problem.message, "details": problem.input or ""}
            extra = {"input_name": problem.input} if problem.input else {}
            node_errors.setdefault(problem.node, blank)["errors"].append(error | {"extra_info": extra})
    summary = message.partition("\n")[0]
    return {
        "error": {"type": code, "message": summary, "details": message, "extra_info": {}},
        "node_errors": node_errors,
    }


def output(saved: Saved) -> dict[str, Any]:
    return {saved.kind: [vars(file) for file in saved.files]}


def queue_item(job: Job, order: Order) -> str:
    """JSON text, put together from the stored texts so that a large workflow is not parsed again."""
    return f"[{json.dumps(job.number)}, {json.dumps(job.id)}, {order.prompt}, {order.extra}, {order.outputs}]"


def history_entry(job: Job, order: Order) -> str:
    """The job's id and its entry, as the text of one member of a JSON object."""
    is_done, saved = job.state == State.DONE, job.report.saved
    messages = [start(job), cached(job), ending(job)]
    rest = {
        "outputs": {node: output(files) for node, files in saved.items()},
        "status": {"status_str": "success" if is_done else "error", "completed": is_done, "messages": messages},
        "meta": {
            node: {"node_id": node, "display_node": node, "parent_node": None, "real_node_id": node} for node in saved
        },
    }
    return f'{json.dumps(job.id)}: {{"prompt": {queue_item(job, order)}, {json.dumps(rest)[1:]}'


def start(job: Job) -> Message:
    return "execution_start", _stamp(job, job.started)


def cached(job: Job) -> Message:
    return "execution_cached", {"nodes": job.report.cached, **_stamp(job, job.started)}


def ending(job: Job) -> Message:
    report, stamp = job.report, _stamp(job, job.finished)
    if job.state == State.DONE:
        return "execution_success", stamp
    place = {
        "node_id": report.current,
        "node_type": report.types.get(report.current or ""),
        "executed": [*report.seconds],
    }
    if not report.failure:
        return "execution_interrupted", stamp | place
    reason = {"exception_message": report.failure.message, "exception_type": report.failure.exception_type}
    return "execution_error", stamp | place | reason | {"traceback": [], "current_inputs": {}, "current_outputs": []}


def _stamp(job: Job, moment: float | None) -> dict[str, Any]:
    return {"prompt_id": job.id, "timestamp": int((moment or job.created) * 1000)}
