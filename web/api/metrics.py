"""The job service in Prometheus' text format."""

from latentloom.engine.jobs.job import State
from latentloom.engine.jobs.service import JobService

CONTENT_TYPE = "text/plain; version=0.0.4"


def exposition(jobs: JobService) -> str:
    totals = jobs.totals
    families: list[tuple[str, str, dict[str, float]]] = [
        ("jobs", "Jobs in the database.", {f'{{status="{state}"}}': jobs.store.count(state) for state in State}),
        ("workers", "Workers that are ready.", {"": len(jobs.crew.members)}),
        ("paused", "Whether the queue is paused.", {"": int(jobs.is_paused)}),
        ("worker_restarts_total", "Workers that were replaced.", {"": totals["worker_restarts"]}),
        ("nodes_run_total", "Nodes that ran.", {"": totals["nodes_run"]}),
        ("nodes_cached_total", "Nodes that the cache spared.", {"": totals["nodes_cached"]}),
        ("node_seconds_total", "Time spent in nodes.", {"": totals["node_milliseconds"] / 1000}),
    ]
    lines = []
    for name, about, samples in families:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP latentloom_{name} {about}", f"# TYPE latentloom_{name} {kind}"]
        lines += [f"latentloom_{name}{labels} {value}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"
