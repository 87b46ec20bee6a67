"""How long listings take with 10,000 models, 100,000 past jobs, their pictures, and 1,000 saved workflows.

python benchmarks/listings.py
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import standins
from helpers import ROOT, SMALL, TXT2IMG, plain
from servers import Server

from latentloom import InvalidWorkflow, Session
from latentloom.engine.events import Saved, SavedFile
from latentloom.engine.jobs.job import Job, Report, State, Sweep
from latentloom.engine.jobs.orders import order_for
from latentloom.engine.jobs.store import Store

MODELS = {"checkpoints": 1_000, "loras": 8_000, "embeddings": 1_000}
JOBS, SWEEP_JOBS, WORKFLOWS = 100_000, 100, 1_000


def fill(session: Session) -> None:
    """The checkpoints are links to a tiny one, and the other files are empty."""
    data, models = session.settings.data, session.settings.models
    tiny = standins.write(standins.tiny_checkpoint(), models / "checkpoints" / "tiny.safetensors")
    for kind, count in MODELS.items():
        for number in range(count):
            (path := models / kind / f"maker {number % 100}" / f"model {number}.safetensors").parent.mkdir(
                parents=True, exist_ok=True
            )
            os.link(tiny, path) if kind == "checkpoints" else path.touch()
    (models / "embeddings" / "ink.safetensors").touch()
    for folder in ("workflows", "output"):
        (data / folder).mkdir(parents=True)
    for number in range(WORKFLOWS):
        (data / "workflows" / f"{number}.json").write_bytes(TXT2IMG.read_bytes())
    order = order_for(program := session.validate(TXT2IMG, SMALL))
    types = {step.id: step.type.name for step in program.steps.values()}

    def past_job(number: int, sweep: str) -> Job:
        (data / "output" / (name := f"test_{number:05}_.png")).touch()
        saved = {"save": Saved("images", (SavedFile(name, "", "output"),))}
        report = Report(types, seconds=dict.fromkeys(types, 1.0), saved=saved)
        return Job(sweep=sweep, state=State.DONE, started=time.time(), finished=time.time(), report=report)

    with closing(Store(data / "jobs.db")) as store:
        for first in range(0, JOBS, SWEEP_JOBS):
            jobs = [(past_job(first + number, str(first)), order) for number in range(SWEEP_JOBS)]
            store.add_sweep(Sweep(str(first), {}, []), jobs)


def report(name: str, action: Callable[[], object], repeats: int = 2) -> None:
    first, *later = (f"{seconds * 1e3:,.1f} ms" for seconds in timeit.repeat(action, number=1, repeat=repeats))
    print(f"| {name} | {first} | {''.join(later)} |", flush=True)


def main(folder: Path) -> None:
    fill(session := Session(data=folder))
    print("| What | First | Again |\n|---|---|---|")

    def command(status: int, *words: str) -> None:
        line = [sys.executable, ROOT / "main.py", "validate", TXT2IMG, "--data", folder, *words]
        assert subprocess.run(line, capture_output=True).returncode == status

    def validate(**inputs: str) -> None:
        with suppress(InvalidWorkflow):
            session.validate(TXT2IMG, SMALL | inputs)

    report("`latentloom validate`", partial(command, 0, "--set", "checkpoint=tiny.safetensors"))
    report("The same with a misspelt model", partial(command, 1, "--set", "checkpoint=modle 7.safetensors"))
    report("`Session.validate`", validate)
    report("The same with a misspelt model", partial(validate, checkpoint="modle 7.safetensors"))
    report("The same with an embedding", partial(validate, prompt="embedding:ink"))

    def start() -> None:
        with Server(folder) as server:
            server.wait_for_workers(1)

    report("Starting the server, until it is healthy", start)
    with Server(folder) as server:

        def ask(method: str, path: str, body: object = None) -> None:
            assert server.request(method, path, body).status < 300

        server.wait_for_workers(1)
        for path in (
            "/history?max_items=200",
            "/history?max_items=200&offset=99000",
            "/history",
            "/queue",
            "/v1/jobs",
            "/v1/jobs?status=failed",
            "/v1/jobs?status=done&cursor=500",
            "/metrics",
            "/object_info",
            "/object_info/KSampler",
            "/models/loras",
            "/studio/files?type=LoraLoader&input=lora_name",
            "/studio/workflows",
            "/studio/templates",
            "/studio/opening",
        ):
            report(f"`GET {path}`", partial(ask, "GET", path))
        report("`POST /v1/run`", partial(ask, "POST", "/v1/run", {"workflow": plain()}))
        ids = (job["id"] for job in server.get("/v1/jobs").json["jobs"])
        report("`DELETE /v1/jobs/{id}`", lambda: ask("DELETE", f"/v1/jobs/{next(ids)}"))
        report("Clearing the history", partial(ask, "POST", "/history", {"clear": True}), 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
