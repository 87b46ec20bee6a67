"""5,000 mixed jobs from 32 clients: nothing may be lost, and memory, open files, threads and disk must level off.

python benchmarks/stress.py [--jobs N] [--clients N] [--workers N] [--seed N]

The clients are those of tests/crowd.py. The caches' budgets are small, so that the first rounds fill them, and each
round makes the previews two days older.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import standins
from crowd import CHECKPOINTS, Crowd
from servers import Server

ROUNDS, MB, DAY = 10, 1e6, 24 * 3600
BUDGETS = ("--memory-cache", "8MB", "--disk-cache", "2MB")
# The most that each may rise from the middle of the run to its end.
ALLOWED = {
    "Server MB": 5,
    "Server files": 0,
    "Server threads": 2,
    "Workers' MB": 25,
    "Workers' files": 0,
    "Workers' threads": 0,
    "Cache MB": 0.2,
    "Previews MB": 0.2,
    "Database KB a job": 0.1,  # it varies with the mix of jobs
}


def megabytes(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern)) / MB


def usage(processes: list[psutil.Process]) -> list[float]:
    return [
        sum(one.memory_info().rss for one in processes) / MB,
        sum(one.num_handles() if psutil.WINDOWS else one.num_fds() for one in processes),
        sum(one.num_threads() for one in processes),
    ]


def measure(server: Server, jobs: int) -> list[float]:
    time.sleep(1)  # for the server to see that the clients have gone
    disk = megabytes(server.data, "cache/*"), megabytes(server.data, "temp/*")
    return [*usage([server.process]), *usage(server.workers()), *disk, megabytes(server.data, "jobs.db") * 1e3 / jobs]


def main(folder: Path, jobs: int, clients: int, workers: int, seed: int) -> str | None:
    for name in CHECKPOINTS:
        standins.write(standins.tiny_checkpoint(name), folder / "models" / "checkpoints" / name)
    print("| Jobs |", " | ".join(ALLOWED), "|\n|" + "---|" * (1 + len(ALLOWED)))
    with Server(folder, "--workers", str(workers), *BUDGETS) as server:
        crowd, rows = Crowd(server, clients, seed), []
        for _ in range(ROUNDS):
            for path in folder.glob("temp/*"):
                os.utime(path, (then := path.stat().st_mtime - 2 * DAY, then))
            crowd.run(jobs // ROUNDS)
            rows.append(measure(server, len(crowd.numbers)))
            print(f"| {len(crowd.numbers):,} |", " | ".join(f"{round(n, 2):g}" for n in rows[-1]), "|", flush=True)
        print(dict(Counter(crowd.statuses.values())), dict(crowd.deeds), sep="\n")
    # The least of three rounds, since a leak raises that too, and a passing peak does not.
    middle, end = (map(min, *rows[last - 3 : last]) for last in (ROUNDS // 2, ROUNDS))
    rising = [name for name, old, new in zip(ALLOWED, middle, end, strict=True) if new > old + ALLOWED[name]]
    return f"Still rising: {', '.join(rising)}" if rising else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"jobs": 5000, "clients": 32, "workers": 1, "seed": 0}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary), **vars(parser.parse_args())))
