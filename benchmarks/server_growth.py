"""A queue, a history, a request or an upload of ten times the size must cost the server about ten times as much.

python benchmarks/server_growth.py

The larger size is the limit, where there is one, and one more must be refused. Costs are the server's processor time.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from helpers import plain
from servers import Server, record_history, until

from latentloom import Session
from latentloom.engine import limits
from latentloom.engine.jobs.job import Job, State
from latentloom.engine.jobs.orders import order_for

MOST_GROWTH = 20
LEAST_SECONDS = 0.05  # below which the clock's ticks would decide
HISTORY = 100_000

# It does one thing after another, for so many tenths of the whole size, and names each when it is done.
Steps = Callable[[Server, int], Iterator[str]]


def queue(server: Server, tenths: int) -> Iterator[str]:
    size = limits.QUEUED_JOBS * tenths // 10
    server.post("/v1/queue/pause")
    ids = [server.submit(plain(color), front=color % 2 == 0) for color in range(size)]
    yield "Queueing 10,000 jobs"
    assert server.post("/prompt", {"prompt": plain()}).status == (429 if tenths == 10 else 200)
    for _ in range(5):
        assert len(server.get("/queue").json["queue_pending"]) >= size
    yield "Listing them 5 times"
    for job in ids[:20]:
        assert server.post(f"/v1/jobs/{job}/move", {"position": size}).status == 200
    yield "Moving 20 to the end"
    server.post("/v1/queue/resume")
    until(lambda: not server.get("/prompt").json["exec_info"]["queue_remaining"], 900, pause=0.5)
    yield "Running them"
    server.post("/v1/queue/pause")
    sweep = server.post("/v1/sweeps", {"workflow": plain(), "sweep": {"blank.color": f"1..{size}"}}).json
    yield "Queueing a sweep of as many"
    assert server.post(sweep["urls"]["cancel"]).json["is_finished"]
    yield "Cancelling it"


def history(server: Server, tenths: int) -> Iterator[str]:
    size = HISTORY * tenths // 10
    server.kill()
    order = order_for(Session(data=server.data).validate(plain()))
    record_history(server.data, [Job(state=State.DONE) for _ in range(size)], order)
    server.start()
    server.wait_for_workers(1)
    yield ""
    assert sum(map(len, server.pages(limit=500))) == size
    yield "Paging through a history of 100,000"
    assert sum(len(server.get("/history", offset=start).json) for start in range(0, size, 10_000)) == size
    yield "The same with `/history`"
    for color in range(200):
        server.post("/v1/run", {"workflow": plain(color)})
    yield "Running 200 jobs beside it"
    server.post("/history", {"clear": True})
    assert server.get("/history").json == {}
    yield "Clearing it"


def bodies(server: Server, tenths: int) -> Iterator[str]:
    notes = ["x" * 96] * ((limits.WORKFLOW_BYTES - 1000) * tenths // 1000)
    assert server.finished(server.submit(plain(), extra_data={"notes": notes}))["status"] == "done"
    yield "A request of 32 MB"
    assert server.upload("large.bin", bytes((limits.UPLOAD_BYTES - 1000) * tenths // 10)).status == 200
    yield "An upload of 256 MB"
    for number in range(500 * tenths):
        assert server.upload("same.txt", b"%d" % number).status == 200
    yield "5,000 uploads of one name"


def costs(steps: Steps, tenths: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        server.wait_for_workers(1)
        seconds, before = {}, server.processor_seconds()
        for name in steps(server, tenths):
            seconds[name], before = server.processor_seconds() - before, server.processor_seconds()
        return {name: cost for name, cost in seconds.items() if name}


def main() -> str | None:
    print("| What | A tenth of it | All of it | Growth |\n|---|---|---|---|")
    steep = []
    for steps in (queue, history, bodies):
        small, large = costs(steps, 1), costs(steps, 10)
        for name in small:
            growth = large[name] / max(small[name], LEAST_SECONDS)
            print(f"| {name} | {small[name]:.2f} s | {large[name]:.2f} s | {growth:.1f}× |", flush=True)
            steep += [name] * (growth > MOST_GROWTH)
    return f"Too steep: {'; '.join(steep)}" if steep else None


if __name__ == "__main__":
    sys.exit(main())
