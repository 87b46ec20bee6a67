"""Time servers that speak ComfyUI's protocol, one after the other. The ratio is the last URL's time over the first's.

    python benchmarks/over_http.py engine URL [URL]                   nodes that do next to no work
    python benchmarks/over_http.py features URL [URL] [--only PATTERN ...]     the parity cases, warm
    python benchmarks/over_http.py pictures URL [URL] [--only PATTERN ...]     picture, mask and VAE nodes, alone

For the last two, the servers need the models that `python tests/standins.py DIR` writes.
"""

import argparse
import json
import random
import statistics
import zlib
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import picture_cases
from client import Client, Workflow

PARITY = Path(__file__).parents[1] / "tests" / "parity"
FIRST_SEED = random.randrange(2**48)


def chain(length: int) -> Workflow:
    nodes = {"0": ("EmptyImage", {"width": 8, "height": 8, "batch_size": 1, "color": random.randrange(2**24)})}
    nodes |= {str(i): ("ImageInvert", {"image": [str(i - 1), 0]}) for i in range(1, length)}
    nodes["save"] = ("SaveImage", {"images": [str(length - 1), 0], "filename_prefix": "bench"})
    return {name: {"class_type": kind, "inputs": inputs} for name, (kind, inputs) in nodes.items()}


def engine(length: int, jobs: int, client: Client) -> float:
    return statistics.median(client.timed(*(chain(length) for _ in range(jobs))) for _ in range(3))


def feature(case: Path, client: Client) -> float:
    """The models are loaded by one plain step; then the case is timed with a new seed, the same for all."""

    def changed(**values: object) -> Workflow:
        values["noise_seed"] = values["seed"]
        return json.loads(case.read_bytes(), object_hook=lambda part: {k: values.get(k, v) for k, v in part.items()})

    # Cases that differ only in these share that step, which the server then has in its cache.
    client.timed(changed(seed=FIRST_SEED, steps=1, sampler_name="euler", scheduler="normal"))
    return client.timed(changed(seed=FIRST_SEED + zlib.crc32(case.name.encode())))


def picture_node(case: str, client: Client) -> float:
    seconds = []
    for turn in range(2 if case == "vae-tiled" else 6):
        inputs, whole = picture_cases.workflows(case, 8 * turn)
        client.timed(inputs)
        seconds.append(client.timed(whole))
    return statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=("engine", "features", "pictures"))
    parser.add_argument("urls", nargs="+")
    parser.add_argument("--only", nargs="+", default=["*"])
    arguments = parser.parse_args()
    clients = [Client(url) for url in arguments.urls]
    work: dict[str, Callable[[Client], float]] = {"200 two-node jobs": partial(engine, 1, 200)}
    work |= {f"{length:,} nodes": partial(engine, length, 1) for length in (50, 500, 5000)}
    if arguments.suite == "features":
        cases = [case for case in sorted(PARITY.glob("cases/*.json")) if b'seed"' in case.read_bytes()]
        work = {case.stem: partial(feature, case) for case in cases}
    elif arguments.suite == "pictures":
        work = {case: partial(picture_node, case) for case in picture_cases.CASES}
    for client in clients:
        for image in (PARITY / "inputs").iterdir():
            client.upload(image)
    for name in (name for name in work if any(fnmatch(name, pattern) for pattern in arguments.only)):
        seconds = []
        for client in clients:
            try:
                seconds.append(work[name](client))
            except OSError:
                seconds.append(float("nan"))  # refused or failed
        print(f"{name:32}", *(f"{value:9.3f} s" for value in seconds), f"{seconds[-1] / seconds[0]:8.2f}x", flush=True)


if __name__ == "__main__":
    main()
