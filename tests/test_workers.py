"""Several workers on one machine, and what one worker overlaps and batches."""

import contextlib
import json
import sqlite3
import sys
import threading
from dataclasses import replace
from queue import SimpleQueue

import pytest
from helpers import PLUGINS, api, plain
from PIL import Image
from servers import Server, saying, until, via
from toys import Bench, Vector

from latentloom import Cancelled, Session, Settings, pools, wiring
from latentloom.engine import picture_bytes
from latentloom.engine.events import NodeStarted, Progress
from latentloom.engine.jobs.messages import Describe, Described, Explain, Explained
from latentloom.engine.jobs.store import MIGRATIONS
from latentloom.engine.jobs.worker import Inbox, Worker
from latentloom.engine.node import Service, node


def gathering(number=0):
    workflow = saying("Gather", model=["model", 0], number=number)
    return workflow | api(model=("ReadModel", {"name": "one.safetensors"}))


@pytest.fixture(scope="module")
def loras(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("models") / "loras").mkdir()
    (folder / "one.safetensors").write_text("one")
    return folder.parent


@pytest.fixture(scope="module")
def pair(tmp_path_factory, loras):
    with Server(tmp_path_factory.mktemp("pair"), "--workers", "2", "--models", loras) as server:
        server.wait_for_workers(2)
        yield server


def test_two_jobs_run_at_once_and_are_cancelled_apart(pair, tmp_path):
    first, second, third = (pair.submit(saying("Hold", gate=str(tmp_path / "gate"), text=text)) for text in "abc")
    assert pair.get("/v1/queue").json == {"paused": False, "running": [first, second], "queued": [third]}
    assert sorted(worker["jobs"] for worker in pair.get("/v1/workers").json["workers"]) == sorted([[first], [second]])
    pair.post("/interrupt", {"prompt_id": first})
    assert pair.finished(first)["status"] == "cancelled"
    until(lambda: pair.get("/v1/queue").json["running"] == [second, third])
    (tmp_path / "gate").touch()
    processes = {int(pair.texts(job)[0].split()[0]) for job in (second, third)}
    assert processes == {worker.pid for worker in pair.workers()}


def test_a_sweep_is_shared_out_in_batches(pair):
    reply = pair.post("/v1/sweeps", {"workflow": gathering(), "sweep": {"middle.number": "0..39"}})
    batches = [[*map(int, pair.texts(cell["job"]["id"])[0].split())] for cell in reply.json["cells"]]
    assert all(
        number in batch and all(batches[other] == batch for other in batch) for number, batch in enumerate(batches)
    )
    assert (len(batches[0]), len(batches[1]), 1 in batches[0]) == (8, 8, False)


def test_files_are_written_while_the_next_job_runs_and_jobs_end_in_order(server, tmp_path):
    saving = server.submit(api(save=("SaveLate", {"text": "late", "gate": str(tmp_path / "gate")})))
    sampling = server.lingering()
    assert server.get("/v1/queue").json["running"] == [saving, sampling]
    server.post("/interrupt")
    (tmp_path / "gate").touch()
    assert (server.texts(saving), server.finished(sampling)["status"]) == (["late"], "cancelled")
    assert server.job(saving)["completed_at"] < server.job(sampling)["completed_at"]


def test_a_crash_blames_no_neighbour_and_repeats_no_delivered_file(own_server, tmp_path):
    gate = tmp_path / "gate"
    job = own_server.submit(plain() | api(late=("SaveLate", {"text": "late", "gate": str(gate)})))
    until(lambda: own_server.job(job)["outputs"])
    bad = own_server.submit(via("Misbehave", how="crash"))
    until(lambda: "worker_restarts_total 1" in own_server.get("/metrics").data.decode())
    until(lambda: (own_server.job(job)["progress"] or {}).get("step"))
    assert own_server.get("/v1/queue").json["queued"] == [bad]
    gate.touch()
    names = [output["name"] for output in own_server.finished(job)["outputs"]]
    assert sorted(names) == sorted(path.name for path in (tmp_path / "output").iterdir())
    assert (names, own_server.finished(bad)["status"]) == (["test_00001_.png", "late_00001_.txt"], "failed")


def test_a_sweep_in_this_process_batches_and_overlaps(tmp_path, loras):
    session, gate = Session(data=tmp_path, models=loras, plugins=PLUGINS), tmp_path / "gate"
    workflow = gathering() | api(save=("SaveLate", {"text": ["middle", 0], "gate": str(gate)}))
    _, cells = session.cells(workflow, {}, {"middle.number": "0..9"}, None)
    # The first cell can save only once the second has begun.
    results = session.run_cells(cells, lambda cell, _: lambda _: cell is cells[1] and gate.touch())
    texts = [(tmp_path / "output" / result.saved[0].files[0].filename).read_text() for result in results]
    assert texts == ["0 1 2 3 4 5 6 7"] * 8 + ["8 9"] * 2


def test_a_session_runs_on_workers_as_it_does_alone(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a.txt").write_text("typed")
    workflow = api(load=("LoadImage", {}), save=("SaveImage", {"images": ["load", 0]}))
    with Session(data=tmp_path / "data", plugins=PLUGINS, workers=2) as session:
        swept = session.sweep(workflow, {"load.image": [Image.new("RGB", (8, 8), (red, 0, 0)) for red in range(6)]})
        assert [cell.pictures[0].getpixel((0, 0))[0] for cell in swept.cells] == [*range(6)]
        raised, filled = session.sweep(via("Misbehave"), {"middle.how": "raise,fill"}).cells
        assert "node middle (Misbehave): KeyError" in str(raised.error) and "No space" in str(filled.error)
        events = []
        with pytest.raises(Cancelled):
            program = session.validate(via("Linger"))
            session.execute(program, events.append, lambda: any(isinstance(event, Progress) for event in events))
        assert NodeStarted("middle") in events
        session.run(saying("ReadFolder"), **{"middle.folder": outside})
    assert [path.read_text() for path in tmp_path.glob("data/output/*.txt")] == ["typed"]


def test_a_question_warms_up_what_the_run_will_need_once(tmp_path):
    warmings, inbox, news = [], Inbox(), SimpleQueue()

    class Oven(Service):
        fingerprint = release = lambda self: ""

        def warm_up(self):
            warmings.append(threading.current_thread())

    @node("Bake", category="toy")
    def bake(oven: Oven) -> Vector: ...

    bench = Bench(tmp_path, extra=[bake])
    worker = Worker(bench.registry, bench.folders, replace(bench.executor, services={Oven: Oven()}))
    (thread := threading.Thread(target=worker.work, args=(inbox, news.put), daemon=True)).start()

    def after_asking(*kinds):
        for kind in kinds:
            inbox.put(Explain(0, json.dumps(api(first=(kind, {}), show=("Show", {"vector": ["first", 0]})))))
            until(lambda: isinstance(news.get(), Explained))
        inbox.put(Describe())
        until(lambda: isinstance(news.get(), Described))
        return warmings

    assert after_asking("Start", "Start") == []
    assert after_asking("Bake", "Bake", "Bake") == [thread]


def test_a_fixed_picture_is_encoded_once_for_a_whole_sweep(session, monkeypatch):
    calls, encode = [], picture_bytes.encode_copy
    monkeypatch.setattr(picture_bytes, "encode_copy", lambda image: calls.append(image) or encode(image))
    workflow = api(load=("LoadImage", {}), save=("SaveImage", {"images": ["load", 0]}))
    picture = {"load.image": Image.new("RGB", (8, 8))}
    for fixed, rows in ((picture, None), ({}, [picture])):
        assert len(session.cells(workflow, fixed, {"save.filename_prefix": "a,b,c"}, rows)[1]) == 3
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("options", "gpus", "visible", "expected"),
    [
        ({}, [], None, [(None, None, None)]),
        ({"workers": 3, "model_memory": 900}, [], None, [(None, "2", 300)] * 3),
        ({}, [80, 80, 40], None, [(None, None, None), ("1", "2", None), ("2", "2", None)]),
        ({"workers": 3}, [80, 40], "5,7", [("5", "2", 20), ("7", "2", None), ("5", "2", 20)]),
        ({"device": "cuda:1"}, [80, 80], None, [(None, None, None)]),
        ({"device": "cuda:1", "workers": 2}, [80, 80], None, [(None, "4", 20)] * 2),
        ({"device": "cpu", "workers": 1}, [80, 80], None, [(None, None, None)]),
    ],
)
def test_workers_take_a_gpu_each_or_divide_what_there_is(monkeypatch, options, gpus, visible, expected):
    monkeypatch.setattr(pools, "gpu_memories", lambda: gpus)
    monkeypatch.setattr(pools, "_cores", lambda: 8)
    monkeypatch.setattr(pools.os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    posts = pools.posts(Settings.resolve(data="data", **options), wiring.make_folders)
    variables = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")
    assert [(*map(one.environment.get, variables), one.make_worker.args[0].model_memory) for one in posts] == expected


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has no GPUs to count")
@pytest.mark.parametrize(("ending", "gpus"), [("print([8, 9])", [8, 9]), ("sys.exit(1)", [])])
def test_counting_gpus_says_nothing_unless_it_fails(monkeypatch, capfd, caplog, ending, gpus):
    monkeypatch.setattr(pools, "version", lambda name: "2.11.0")
    monkeypatch.setattr(pools, "LIST_GPUS", f"import sys; print('old driver', file=sys.stderr); {ending}")
    assert (pools.gpu_memories(), capfd.readouterr().err, "old driver" in caplog.text) == (gpus, "", not gpus)


@pytest.mark.parametrize(("threads", "policy"), [("", None), ("4", None), ("8", "PASSIVE")])
def test_more_threads_than_cores_do_not_spin(monkeypatch, threads, policy):
    monkeypatch.setattr(pools, "_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    posts = pools.posts(Settings.resolve(workers=2, device="cpu"), wiring.make_folders)
    assert [one.environment.get("OMP_WAIT_POLICY") for one in posts] == [policy] * 2


def test_a_queue_of_version_2_goes_on(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "jobs.db")) as old, old:
        old.executescript(f"{MIGRATIONS[0]} {MIGRATIONS[1]} PRAGMA user_version = 2;")
        row = (1, "a", None, None, 1, "queued", 1, None, None, 0, 0, '{"saved": {}, "failure": null}', None)
        old.execute(f"INSERT INTO jobs VALUES ({', '.join('?' * len(row))})", row)
        old.execute("INSERT INTO orders VALUES (1, ?, '{}', '[]', '{}')", [json.dumps(plain())])
    with Server(tmp_path) as server:
        assert server.finished("a")["status"] == "done"
