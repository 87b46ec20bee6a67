"""Crowds, sizes and what piles up. benchmarks/stress.py and benchmarks/server_growth.py do the same at length."""

import gzip
import http.client
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from crowd import Crowd
from helpers import PLUGINS, api, plain
from servers import Server, record_history, until

from latentloom import Session
from latentloom.copies import self_contained
from latentloom.engine import limits
from latentloom.engine.jobs.job import Job, Order, Report, State

NULLS = [None] * 100_000
NAMED_NULLS = dict.fromkeys(map(str, range(len(NULLS))))
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks into the server's process")


def peak_megabytes(server):
    return int(Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


@needs_linux
@pytest.mark.lengthy
def test_a_crowd_loses_nothing_and_leaves_nothing_open(tmp_path, toolbox):
    with Server(tmp_path, "--models", toolbox) as server:
        server.wait_for_workers(1)
        open_files = server.process.num_fds()
        (crowd := Crowd(server, clients=32)).run(100)
        until(lambda: server.process.num_fds() <= open_files, 10)
    assert set(crowd.statuses.values()) == {"done", "failed", "cancelled"}


@needs_linux
def test_bad_requests_are_refused_in_little_memory_and_time(own_server):
    own_server.wait_for_workers(1)
    spaces = b" " * (limits.WORKFLOW_BYTES + 1)
    before = peak_megabytes(own_server)
    for path, body, headers, status in [
        ("/queue", {"delete": NULLS}, {}, 400),
        ("/prompt", {"partial_execution_targets": NULLS}, {}, 400),
        ("/prompt", {"extra_data": {"extra_pnginfo": {f"é{key}": 0 for key in NAMED_NULLS}}}, {}, 400),
        ("/v1/jobs", NAMED_NULLS, {}, 400),
        ("/v1/jobs", {"workflow": {}, "inputs": NAMED_NULLS}, {}, 400),
        ("/v1/sweeps", {"workflow": {}, "sweep": {"seed": NULLS}}, {}, 400),
        ("/v1/sweeps", {"workflow": {}, "sweep": NAMED_NULLS}, {}, 400),
        ("/v1/sweeps", {"workflow": plain(), "rows": NULLS}, {}, 400),
        ("/v1/sweeps", {"workflow": plain(), "sweep": {str(n): "1..9999" for n in range(2000)}}, {}, 400),
        ("/v1/jobs", gzip.compress(spaces, 1), {"Content-Encoding": "gzip"}, 413),
        ("/v1/jobs", b"not gzip at all", {"Content-Encoding": "gzip"}, 400),
    ]:
        busy = own_server.processor_seconds()
        assert own_server.post(path, body, headers).status == status
        assert own_server.processor_seconds() - busy < 2, path
        assert peak_megabytes(own_server) - before < 100, path


@pytest.mark.parametrize("path", ["/prompt", "/v1/run", "/studio/check"])
def test_a_body_of_unstated_length_is_cut_off_at_the_limit(server, path):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", path, [bytes(limits.WORKFLOW_BYTES), b" "])
    assert connection.getresponse().status == 413
    connection.close()


@needs_linux
def test_a_large_history_is_listed_in_little_memory_and_gives_its_disk_back(tmp_path):
    report = Report(types=dict.fromkeys(map(str, range(10_000)), "EmptyImage"))
    jobs = [Job(state=State.DONE, report=report) for _ in range(40)]
    record_history(tmp_path, jobs, Order("{}", json.dumps({"text": "x" * (1 << 20)}), "[]"))
    with Server(tmp_path) as server:
        server.wait_for_workers(1)
        before = peak_megabytes(server)
        assert [*server.get("/history").json] == [job.id for job in jobs]
        assert peak_megabytes(server) - before < 30
        first = server.get("/v1/jobs").json
        second = server.get("/v1/jobs", cursor=first["next_cursor"]).json
        assert [job["id"] for job in first["jobs"] + second["jobs"]] == [job.id for job in jobs[:-11:-1]]
        server.post("/history", {"clear": True})
        server.finished(server.submit(plain()))
        assert sum(path.stat().st_size for path in tmp_path.glob("jobs.db*")) < 10 << 20


def test_many_uploads_of_one_name_stay_apart(server):
    names = [server.upload("same.txt", b"%d" % number).json["name"] for number in [*range(103), 102, 7]]
    assert (len(set(names)), names[-2], names[-1]) == (103, names[102], "same (7).txt")
    assert "(101)" not in names[101]
    assert server.get("/view", filename=names[101], type="input").data == b"101"


def test_old_previews_go_unless_a_job_reads_them(tmp_path):
    def look(server, source):
        workflow = api(source=source, look=("PreviewImage", {"images": ["source", 0]}))
        return tmp_path / "temp" / server.finished(server.submit(workflow))["outputs"][0]["name"]

    with Server(tmp_path) as server:
        read, oldest, old = (look(server, ("EmptyImage", {"color": color})) for color in range(3))
        new = look(server, ("LoadImage", {"image": f"{read.name} [temp]"}))
    (foreign := tmp_path / "temp" / "preview_of_my_thesis.png").write_bytes(b"text")
    for days, path in enumerate([old, oldest, read, foreign], 2):
        os.utime(path, (then := time.time() - days * 24 * 3600, then))
    for budget, leaving in [(new.stat().st_size + old.stat().st_size, oldest), (0, old)]:
        assert leaving.exists()
        with Server(tmp_path, "--disk-cache", str(10 * budget)):
            until(lambda path=leaving: not path.exists())
    assert set(tmp_path.glob("temp/*")) == {read, new, foreign}


def test_a_folder_has_one_copy_which_follows_it(tmp_path):
    session = Session(data=tmp_path / "data", plugins=PLUGINS)
    workflow = api(read=("ReadFolder", {}), save=("SaveText", {"text": ["read", 0]}))
    (folder := tmp_path / "captions").mkdir()
    for texts in ({"a.txt": "cat", "b.txt": "dog"}, {"a.txt": "tiger"}):
        (folder / "b.txt").unlink(missing_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text)
        self_contained(session.validate(workflow, {"read.folder": str(folder)}), with_folders=True)
        copies = [(path.name, path.read_text()) for path in tmp_path.glob("data/input/copies/*/*/*")]
        assert sorted(copies) == [*texts.items()]


@pytest.mark.skipif(sys.platform == "win32", reason="a test cannot send Ctrl+C there")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_busy_server_stops_cleanly_and_keeps_its_job(own_server, how):
    job, (worker,) = own_server.lingering(), own_server.workers()
    own_server.process.send_signal(how)
    assert own_server.process.wait(20) == 0
    assert not worker.is_running()
    assert own_server.log.count("\n") == 1
    own_server.start()
    assert own_server.job(job)["status"] in ("queued", "running")
