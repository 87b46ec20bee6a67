import asyncio
import contextlib
import random
import sqlite3
import subprocess
import sys

import psutil
import pytest
from helpers import PLUGINS, ROOT, plain
from servers import until, via

from latentloom import LatentloomError, Settings, pools, wiring
from latentloom.engine import limits
from latentloom.engine.events import Progress
from latentloom.engine.jobs import service
from latentloom.engine.jobs.job import Job, Order, Refused, State
from latentloom.engine.jobs.messages import Run
from latentloom.engine.jobs.orders import order_for
from latentloom.engine.jobs.process import WorkerProcess
from latentloom.engine.jobs.store import Store
from latentloom.session import Session

ORDER = Order("{}", "{}", "[]")


def has_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.lengthy
def test_every_accepted_job_ends_once_whatever_is_killed(own_server):
    server, dice, jobs, first_endings, killed = own_server, random.Random(3), {}, {}, []

    def note_endings():
        for job in server.get("/v1/jobs", limit=500).json["jobs"]:
            if job["completed_at"]:
                assert first_endings.setdefault(job["id"], job) == job

    def kill_something(is_server):
        note_endings()
        workers = until(server.workers)
        killed.extend(workers)
        if is_server:
            server.kill()
            server.start()
        else:
            workers[0].kill()

    for color in range(300):
        jobs[server.submit(via("Linger", color, steps=dice.randrange(20)))] = color
        if color in (40, 110):
            kill_something(is_server=True)
    for turn in range(14):
        # Let some jobs through first, so that the kill lands in a working server and not in one that is starting.
        goal = max(0, len(server.get("/v1/queue").json["queued"]) - dice.randrange(2, 15))
        until(lambda goal=goal: len(server.get("/v1/queue").json["queued"]) <= goal)
        kill_something(is_server=turn % 2)
    assert server.get("/v1/queue").json["queued"], "the kills came too late to matter"
    until(lambda: server.get("/prompt").json["exec_info"]["queue_remaining"] == 0)
    note_endings()
    assert first_endings.keys() == jobs.keys()
    for job_id, job in first_endings.items():
        assert job["status"] == "done"
        (output,) = job["outputs"]
        assert server.get(output["url"]).image.getpixel((7, 7)) == tuple(jobs[job_id].to_bytes(3))
    assert all(map(has_gone, killed))


def test_a_restart_reuses_the_cache_and_keeps_the_pause(own_server):
    workflow = via("Linger", steps=50) | {"long": {"class_type": "Linger", "inputs": {"image": ["middle", 0]}}}
    workflow["save"]["inputs"]["images"] = ["long", 0]
    job = own_server.submit(workflow)
    until(lambda: (own_server.job(job)["progress"] or {}).get("current_node") == "long")
    own_server.post("/v1/queue/pause")
    (worker,) = own_server.workers()
    own_server.kill()
    until(lambda: has_gone(worker))
    own_server.start()
    assert own_server.get("/v1/queue").json == {"paused": True, "running": [], "queued": [job]}
    own_server.post("/v1/queue/resume")
    assert until(lambda: own_server.job(job)["nodes"])["middle"]["status"] == "cached"


@pytest.mark.parametrize(
    ("how", "attempts", "status", "words"),
    [
        ("crash once", 2, "done", ""),
        ("crash", 3, "failed", "ended with status 3 (tried 3 times)"),
        ("exhaust", 3, "failed", "MemoryError"),
        ("fill", 1, "failed", "No space left"),
    ],
)
def test_a_job_that_breaks_its_worker_holds_up_no_other(own_server, how, attempts, status, words):
    bad, good = own_server.submit(via("Misbehave", how=how)), own_server.submit(plain())
    job = own_server.finished(bad)
    assert (job["status"], len((own_server.data / "attempts").read_text())) == (status, attempts)
    assert words in (job["error"] or {}).get("message", "")
    assert own_server.finished(good)["status"] == "done"


def test_health_fails_while_there_is_no_worker(own_server):
    until(lambda: own_server.get("/v1/health").status == 200)
    own_server.workers()[0].kill()
    assert until(lambda: own_server.get("/v1/health").status == 503)
    assert until(lambda: own_server.get("/v1/health").status == 200)


def test_a_node_that_ignores_a_cancel_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "SECONDS_TO_HEED_CANCEL", 0.1)
    settings = Settings.resolve(data=tmp_path, plugins=PLUGINS)

    async def cancel_it():
        jobs = service.JobService(Store(tmp_path / "jobs.db"))
        supervising = asyncio.ensure_future(pools.make_pool(settings, wiring.make_folders)(jobs))
        job = jobs.submit(Job(), order_for(Session(settings).validate(via("Misbehave", how="hang"))))
        while not (tmp_path / "attempts").exists():
            await asyncio.sleep(0.01)
        jobs.cancel(jobs.get(job.id))
        ended = await jobs.finished(job.id)
        supervising.cancel()
        await asyncio.wait([supervising])
        return ended.state

    assert asyncio.run(asyncio.wait_for(cancel_it(), 60)) == State.CANCELLED


@pytest.mark.skipif(psutil.WINDOWS, reason="counts file descriptors")
def test_a_worker_stopped_with_news_unread_leaves_no_pipe_open(tmp_path):
    settings = Settings.resolve(data=tmp_path, plugins=PLUGINS)
    order = order_for(Session(settings).validate(via("Linger", preview_bytes=1 << 20)))

    async def stop_it():
        before = psutil.Process().num_fds()
        worker = await WorkerProcess.start(next(pools.posts(settings, wiring.make_folders)))
        worker.send(Run("job", order.workflow, "{}", frozenset(), frozenset(), frozenset(), is_alone=True))
        while not isinstance(getattr(await worker.receive(), "event", None), Progress):
            pass
        await asyncio.sleep(0.3)  # in which its previews fill the pipe
        assert await worker.stop() == "ended with status 0"
        assert psutil.Process().num_fds() <= before

    asyncio.run(asyncio.wait_for(stop_it(), 60))


def test_a_second_server_on_the_same_data_is_refused(own_server):
    command = [sys.executable, ROOT / "main.py", "--data", own_server.data, "serve", "--port", "0"]
    assert "another server is using" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


def test_a_full_queue_and_a_full_database_refuse_and_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_JOBS", 2)
    jobs = service.JobService(store := Store(tmp_path / "jobs.db"))
    first = jobs.submit(Job(), ORDER)
    store._database.execute("PRAGMA max_page_count = 1")
    with pytest.raises(Refused, match="disk is full"):
        jobs.submit(Job(), Order("x" * 99_999, "{}", "[]"))
    second = jobs.submit(Job(), ORDER)
    with pytest.raises(Refused, match="limit of 2 jobs"):
        jobs.submit(Job(), ORDER)
    assert store.queued_ids() == [first.id, second.id]


def test_a_database_from_the_future_is_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "jobs.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(LatentloomError, match="newer Latentloom"):
        Store(tmp_path / "jobs.db")
