"""Real Ray: a head and two nodes of one core each."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from clusters import Cluster
from helpers import PLUGINS, ROOT, SMALL, TXT2IMG, api, plain
from PIL import Image
from servers import OPENER, Server, saying, until

from latentloom import cli
from latentloom.engine import picture_bytes

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def ray(tmp_path_factory, models):
    """Both nodes have the tiny checkpoint, each has a LoRA of its own name, and the server has no model."""
    with Cluster() as cluster:

        def add(name):
            shutil.copytree(models, own := tmp_path_factory.mktemp(name) / "models")
            (own / "loras").mkdir()
            (own / "loras" / f"{name}.safetensors").write_text(name)
            nodes[name] = cluster.add(name, own)

        nodes = {}
        add("left")
        add("right")
        yield SimpleNamespace(cluster=cluster, nodes=nodes, add=add)


def run(ray, data, *words, **variables):
    command = [sys.executable, ROOT / "main.py", "run", "--ray", ray.cluster.address, "--data", data, *words]
    environment = os.environ | {"LATENTLOOM_PLUGINS": str(PLUGINS)} | variables
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


def test_the_command_line_sweeps_on_the_cluster_and_needs_its_token(ray, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "a.txt").write_text("typed")
    workflow = saying("ReadModel") | api(read=("ReadFolder", {}), also=("SaveText", {"text": ["read", 0]}))
    (path := tmp_path / "workflow.json").write_text(json.dumps(workflow))
    values = "--set", f"read.folder={tmp_path / 'set'}", "--sweep", "middle.name=left.safetensors,right.safetensors"
    done = run(ray, tmp_path / "data", path, *values)
    assert done.returncode == 0, done.stderr
    assert sorted(Path(line).read_text() for line in done.stdout.splitlines()) == ["left", "right", "typed", "typed"]
    refused = run(ray, tmp_path / "data", path, *values, RAY_AUTH_TOKEN="wrong")
    assert (refused.returncode, "error: cannot join the Ray cluster" in refused.stderr) == (1, True)


def test_an_address_where_nothing_listens_is_refused(ray, tmp_path, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert cli.main(["serve", "--port", "0", "--data", str(tmp_path), "--ray", address]) == 1
    assert f"cannot join the Ray cluster at {address}" in capsys.readouterr().err


@pytest.fixture(scope="module")
def server(ray, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--ray", ray.cluster.address, "--precision", "fp32") as server:
        server.wait_for_workers(2)
        yield server


def test_a_job_goes_where_its_model_is(server):
    assert server.get("/models/loras").json == ["left.safetensors", "right.safetensors"]
    names = ["left", "left", "left", "right", "left", "right"]
    jobs = [server.submit(saying("ReadModel", name=f"{name}.safetensors")) for name in names]
    assert [text for job in jobs for text in server.texts(job)] == names
    assert server.post("/prompt", {"prompt": saying("ReadModel", name="none.safetensors")}).status == 400
    assert not any("libtorch" in mapped.path for mapped in server.process.memory_maps())


def test_inputs_and_outputs_travel(server, ray):
    workflow = api(load=("LoadImage", {"image": "in.png"}), save=("SaveImage", {"images": ["load", 0]}))
    for side in (8, 1700):  # the second is more than one piece
        noise = np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8)
        server.upload("in.png", picture_bytes.encode_png(Image.fromarray(noise), {}), overwrite="true")
        (output,) = server.finished(server.submit(workflow))["outputs"]
        assert np.array_equal(server.get(output["url"]).image, noise)
    assert not [*ray.cluster.folder.glob("*/outgoing/*")]


def test_a_file_that_cannot_be_stored_fails_its_job_alone(server):
    (server.data / "output").mkdir(exist_ok=True)
    (server.data / "output" / "blocked").touch()
    bad, good = server.submit(plain(prefix="blocked/a")), server.submit(plain())
    assert "the files of node save could not be stored" in server.finished(bad)["error"]["message"]
    assert server.finished(good)["status"] == "done"


def test_progress_previews_and_cancel_arrive(server, tmp_path):
    job = server.submit(saying("Hold", gate=str(tmp_path / "never")))
    with OPENER.open(f"{server.url}/v1/jobs/{job}/events", timeout=60) as events:
        assert b"event: preview\n" in events
    assert server.job(job)["progress"]["step"] == 1
    server.post(f"/v1/jobs/{job}/cancel")
    assert server.finished(job)["status"] == "cancelled"
    assert server.texts(server.submit(saying("Hold", gate=str(tmp_path))))[0].split()[1] == "1"  # thread


def test_a_sweep_loses_nothing_with_a_node(server, ray, session):
    workflow, inputs = (
        json.loads(TXT2IMG.read_text()),
        SMALL | {"width": 16, "height": 16, "steps": 1, "save.filename_prefix": "sweep/cell"},
    )
    # Both nodes load first, or else the quicker might finish the sweep alone.
    warming = server.post(
        "/v1/sweeps", {"workflow": workflow, "inputs": SMALL | {"steps": 1}, "sweep": {"seed": [101, 102]}}
    )
    assert [server.finished(cell["job"]["id"])["status"] for cell in warming.json["cells"]] == ["done"] * 2
    reply = server.post("/v1/sweeps", {"workflow": workflow, "inputs": inputs, "sweep": {"seed": "1..40"}})
    ids, took = [cell["job"]["id"] for cell in reply.json["cells"]], {"on left, CPU": set(), "on right, CPU": set()}

    def both_are_well_into_it():
        for worker in server.get("/v1/workers").json["workers"]:
            took[worker["name"]].update(worker["jobs"])
        return min(map(len, took.values())) >= 3

    until(both_are_well_into_it)
    ray.cluster.kill(ray.nodes["left"])
    assert server.get("/v1/queue").json["queued"], "the kill came too late to matter"
    jobs = [*map(server.finished, ids)]
    assert [(job["status"], len(job["outputs"])) for job in jobs] == [("done", 1)] * 40
    names = sorted(job["outputs"][0]["name"] for job in jobs)
    assert names == sorted(path.name for path in (server.data / "output/sweep").iterdir())
    assert "The worker on left, CPU was lost" in (server.data / "server.log").read_text()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        local = session.sweep(TXT2IMG, {"seed": "1..40"}, **inputs)
    finally:
        torch.set_num_threads(threads)
    for job, cell in zip(jobs, local.cells, strict=True):
        assert np.array_equal(server.get(job["outputs"][0]["url"]).image, cell.pictures[0])


def test_a_job_waits_for_a_machine_that_has_its_model(server, ray):
    if ray.nodes["left"].any_processes_alive():
        ray.cluster.kill(ray.nodes["left"])
    server.wait_for_workers(1)
    job = server.submit(saying("ReadModel", name="left.safetensors"))
    assert server.finished(server.submit(plain()))["status"] == "done"
    assert server.job(job)["hindrance"] == "waiting for a worker that has loras/left.safetensors"
    ray.add("left")
    assert server.texts(job) == ["left"]
