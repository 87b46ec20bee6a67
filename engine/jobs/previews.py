"""Keeping the previews in the temporary folder from piling up. Running a job again brings its own back."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from latentloom.engine.events import Event
from latentloom.engine.jobs.job import Job, State
from latentloom.engine.jobs.needs import Needs
from latentloom.engine.jobs.service import JobService
from latentloom.engine.outputs import NUMBERED

SECONDS_ALWAYS_KEPT = 24 * 3600
JOBS_BETWEEN_LOOKS = 100


async def keep_within(budget: int, folder: Path, jobs: JobService) -> None:
    """Until cancelled. One that a job in the queue or the history reads is never deleted."""
    endings = asyncio.Semaphore(0)

    def watch(job: Job, news: State | Event) -> None:
        if news is State.DONE:
            endings.release()

    with jobs.watching(watch):
        while True:
            if surplus := await asyncio.to_thread(_surplus, folder, budget):
                read = {name for needs in jobs.store.needs_in_temp() for name in Needs.parse(needs).inputs}
                await asyncio.to_thread(_delete, [path for path in surplus if f"temp/{path.name}" not in read])
            for _ in range(JOBS_BETWEEN_LOOKS):
                await endings.acquire()


def _surplus(folder: Path, budget: int) -> list[Path]:
    """The oldest. Only previews count, since `--data` may point at a folder whose temp/ holds other things."""
    previews, surplus, cutoff = [], [], time.time() - SECONDS_ALWAYS_KEPT
    for path in folder.glob("preview_*"):
        with suppress(OSError):
            if NUMBERED.fullmatch(path.name):
                previews.append(((status := path.stat()).st_mtime, status.st_size, path))
    for modified, size, path in sorted(previews, reverse=True):
        if (budget := budget - size) < 0 and modified < cutoff:
            surplus.append(path)
    return surplus


def _delete(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Windows keeps a file that is open, until the next look
            path.unlink()
