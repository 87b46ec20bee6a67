"""The job rate at which one server is the limit: 256 workers that take no time, and clients that never pause.

python benchmarks/server_limit.py

The server is the real one, from HTTP to SQLite. Each worker replays the messages of a text-to-image job of 20 steps
with previews. What carrying those messages costs is in the last column of scaling.py.
"""

import asyncio
import json
import multiprocessing
import socket
import sys
import tempfile
import time
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import aiohttp
import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import standins
from helpers import TXT2IMG
from servers import until

from latentloom import Settings, serving
from latentloom.engine.events import NodeFinished, NodeStarted, Planned, Progress, Saved, SavedFile
from latentloom.engine.jobs import messages as m
from latentloom.engine.jobs.job import State
from latentloom.engine.jobs.service import JobService

WORKERS, SECONDS, STEPS = 256, 10, 20
WORKFLOW = json.loads(TXT2IMG.read_text())


class Replayer:
    name = "replaying"

    def __init__(self) -> None:
        self.news: asyncio.Queue[object] = asyncio.Queue()
        self.news.put_nowait(m.Ready(None))

    def send(self, run: m.Run) -> None:
        types = {node: about["type"] for node, about in WORKFLOW["nodes"].items()}
        events: list[object] = [Planned((), tuple(types), types)]
        for node in types:
            steps = [Progress(node, done, STEPS, bytes(4000)) for done in range(1, STEPS + 1) if node == "sampler"]
            saved = Saved("images", (SavedFile("a.png", "", "output"),)) if node == "save" else None
            events += [NodeStarted(node), *steps, NodeFinished(node, 1, saved)]
        for message in (*(m.Happened(run.job, event) for event in events), m.Ended(run.job, State.DONE)):
            self.news.put_nowait(message)

    async def receive(self) -> object:
        await asyncio.sleep(0)  # as if each came by itself
        return await self.news.get()

    async def stop(self) -> str:
        return "stopped"


async def replaying(jobs: JobService) -> None:
    await asyncio.gather(*(jobs.attend(Replayer()) for _ in range(WORKERS)))


def serve(folder: Path, port: int) -> None:
    serving.pools.make_pool = lambda *_: replaying
    serving.serve(Settings.resolve(data=folder), "127.0.0.1", port, "", previews=False)


async def load(url: str, server: psutil.Process) -> None:
    seeds, body = count(), {"workflow": WORKFLOW, "inputs": {"checkpoint": "tiny.safetensors"}}
    async with aiohttp.ClientSession(url, raise_for_status=True) as client:

        async def remaining() -> int:
            return (await (await client.get("/prompt")).json())["exec_info"]["queue_remaining"]

        async def one_by_one(end: float) -> None:
            while time.monotonic() < end:
                await (
                    await client.post("/v1/jobs", json=body | {"inputs": body["inputs"] | {"seed": next(seeds)}})
                ).read()

        async def in_sweeps(end: float) -> None:
            while time.monotonic() < end:
                await (await client.post("/v1/sweeps", json=body | {"sweep": {"seed": [*islice(seeds, 500)]}})).read()
                while await remaining() > 1000:
                    await asyncio.sleep(0.05)

        print("| Jobs come | Jobs a second | Server's CPU for each |\n|---|---|---|")
        for name, clients in (("One a request", [one_by_one] * 8), ("In sweeps of 500", [in_sweeps])):
            first, start, busy = next(seeds) + 1, time.monotonic(), sum(server.cpu_times()[:2])
            await asyncio.gather(*(submit(start + SECONDS) for submit in clients))
            while await remaining():
                await asyncio.sleep(0.05)
            jobs, busy = next(seeds) - first, sum(server.cpu_times()[:2]) - busy
            print(f"| {name} | {jobs / (time.monotonic() - start):.0f} | {busy / jobs * 1e3:.1f} ms |")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main(folder: Path) -> None:
    standins.write(standins.tiny_checkpoint(), folder / "models" / "checkpoints" / "tiny.safetensors")
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    (server := multiprocessing.Process(target=serve, args=(folder, port))).start()
    try:
        until(lambda: is_listening(port))
        asyncio.run(load(f"http://127.0.0.1:{port}", psutil.Process(server.pid)))
    finally:
        server.kill()
        server.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
