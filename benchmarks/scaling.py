"""What a second worker gains, and what Ray costs. It needs two idle cores and the ray extra.

python benchmarks/scaling.py [CHECKPOINT] [--side 256] [--steps 4] [--jobs 16]

Without a checkpoint it uses the tests' tiny one. The Ray cluster is two nodes on this machine, on loopback.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import standins
from clusters import Cluster
from helpers import TXT2IMG, api
from PIL import Image
from servers import Server, via

from latentloom.engine import picture_bytes

SEEDS = count(1)
REPEATS = 100


def run(server: Server, workflow: Any, **inputs: object) -> float:
    start = time.perf_counter()
    reply = server.post("/v1/run", {"workflow": workflow, "inputs": inputs}, {"Accept": "image/png"})
    assert reply.status == 200, reply.data
    return time.perf_counter() - start


def jobs_a_minute(server: Server, inputs: dict[str, Any], jobs: int) -> float:
    workflow, start = json.loads(TXT2IMG.read_text()), time.perf_counter()
    body = {"workflow": workflow, "inputs": inputs, "sweep": {"seed": [next(SEEDS) for _ in range(jobs)]}}
    for cell in server.post("/v1/sweeps", body).json["cells"]:
        assert b'"status":"done"' in server.get(cell["job"]["urls"]["events"]).data
    return 60 * jobs / (time.perf_counter() - start)


def measure(name: str, server: Server, workers: int, options: argparse.Namespace) -> list[float]:
    server.wait_for_workers(workers)
    inputs = {"checkpoint": options.checkpoint.name, "width": options.side, "height": options.side}
    jobs_a_minute(server, inputs | {"steps": 1}, workers)  # loads the model in each
    rate = jobs_a_minute(server, inputs | {"steps": options.steps}, options.jobs)

    photo = Image.open(TXT2IMG.parents[1] / "docs" / "demo.jpg").resize((512, 512))
    copying = api(load=("LoadImage", {"image": "in.png"}), save=("SaveImage", {"images": ["load", 0]}))

    def with_new_input(number: int) -> float:
        server.upload("in.png", picture_bytes.encode_png(photo, {"number": str(number)}), overwrite="true")
        return run(server, copying)

    empty = statistics.median(run(server, via("Linger", color, steps=0)) for color in range(REPEATS))
    copied = statistics.median(map(with_new_input, range(REPEATS // 2)))
    before = server.processor_seconds()
    for color in range(REPEATS):
        run(server, via("Linger", color, steps=20, preview_bytes=4000))
    busy = (server.processor_seconds() - before) / REPEATS
    print(f"| {name} | {rate:.1f} | {empty * 1e3:.1f} ms | {copied * 1e3:.1f} ms | {busy * 1e3:.1f} ms |", flush=True)
    return [rate, empty, copied]


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, nargs="?")
    for name, default in {"side": 256, "steps": 4, "jobs": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    options.checkpoint = options.checkpoint or standins.write(
        standins.tiny_checkpoint(), folder / "checkpoints" / "tiny.safetensors"
    )
    models = options.checkpoint.absolute().parents[1]
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Workers | Jobs a minute | An empty job | 512×512 in and out | Server's CPU for a job of 20 steps |")
    print("|---" * 5 + "|")
    results = []
    for workers in (1, 2):
        with Server(folder / str(workers), "--models", models, "--device", "cpu", "--workers", str(workers)) as server:
            results.append(measure(f"{workers} here", server, workers, options))
    with Cluster() as cluster:
        cluster.add("left", models)
        cluster.add("right", models)
        with Server(folder / "ray", "--ray", cluster.address) as server:
            results.append(measure("2 on Ray", server, 2, options))
    (one, *_), (two, empty, copied), (on_ray, ray_empty, ray_copied) = results
    print(f"\nTwo workers against one: {two / one:.2f}× here, {on_ray / one:.2f}× on Ray")
    print(
        f"Ray adds {(ray_empty - empty) * 1e3:.1f} ms to an empty job, {(ray_copied - copied) * 1e3:.1f} ms with files"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
