"""The short waits: starting, asking a busy server, repeating a run, loading, previews, tiles and switching LoRA.

python benchmarks/waits.py MODELS_DIR        with the models that `python tests/standins.py DIR` writes
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from client import Client

TXT2IMG = Path(__file__).parents[1] / "workflows" / "txt2img.json"
CHECKPOINT, LORA = "standin-sd15.safetensors", "standin-sd15-lora.safetensors"
OTHER_CHECKPOINT = "standin-sd15-inpaint.safetensors"
TRIFLE = {"checkpoint": CHECKPOINT, "width": 64, "height": 64, "steps": 1}
PORT = 8199


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def report(name: str, seconds: list[float]) -> None:
    print(f"{name:44}median {statistics.median(seconds):7.4f} s, worst {max(seconds):7.4f} s", flush=True)


def command_line(command: list[str]) -> None:
    run = [*command, "run", str(TXT2IMG), "--set", f"checkpoint={CHECKPOINT}", "--set", "steps=1"]
    seconds = [timed(lambda: subprocess.run(run, check=True, capture_output=True)) for _ in range(6)]
    report("a repeated run in a new process", seconds[1:])


def server(command: list[str]) -> None:
    client, launches = Client(f"http://127.0.0.1:{PORT}"), []
    for turn in range(5):
        start = time.perf_counter()
        with subprocess.Popen([*command, "serve", "--port", str(PORT)], stderr=subprocess.DEVNULL) as process:
            while len(launches) == turn and process.poll() is None:
                with suppress(OSError):
                    client.request("/prompt")
                    launches.append(time.perf_counter() - start)
                time.sleep(0.01)
            if turn == 4:
                report("from launch to the first answer", launches)
                while_sampling(client)
            process.terminate()


def while_sampling(client: Client) -> None:
    body = {"workflow": json.loads(TXT2IMG.read_bytes()), "inputs": {"checkpoint": CHECKPOINT, "seed": 1}}
    job = client.request("/v1/jobs", json.dumps(body).encode())["urls"]["self"]
    while not ((state := client.request(job))["progress"] or {}).get("steps"):
        assert not state["error"], state["error"]
        time.sleep(0.1)
    seconds = []
    for path in ("/queue", "/prompt", "/system_stats", "/history", job) * 40:
        seconds.append(timed(lambda path=path: client.request(path)))
        time.sleep(0.03)
    report("a status request while sampling", seconds)


def first_pictures(command: list[str]) -> None:
    run = [*command, "run", str(TXT2IMG), *(f"--set={name}={value}" for name, value in TRIFLE.items())]
    seconds = [
        timed(lambda s=s: subprocess.run([*run, f"--set=prompt={s}"], check=True, capture_output=True)) for s in "abc"
    ]
    report("a new process, to one step at 64×64", seconds)


def loading(models: Path, data: str) -> None:
    import latentloom

    session, names = latentloom.Session(models=models, data=data), [CHECKPOINT, OTHER_CHECKPOINT] * 2
    turns = iter(range(100))

    def paint(workflow: Path = TXT2IMG, **inputs: object) -> float:
        return timed(lambda: session.run(workflow, **TRIFLE | {"prompt": f"fox {next(turns)}"} | inputs))

    paint()
    report("the same, warm, with a new prompt", [paint() for _ in range(5)])
    report("... after loading a checkpoint", [session.executor.release() or paint(checkpoint=name) for name in names])
    paint()
    report("... after switching to one that is loaded", [paint(checkpoint=name) for name in names[::-1]])

    def with_lora(strength: float) -> float:
        """A switch encodes both prompts again, so both are new every time."""
        return paint(TXT2IMG.with_name("lora.json"), lora=LORA, strength=strength, negative=f"dog {next(turns)}")

    with_lora(1)
    report("what switching LoRA adds to that run", [with_lora(s / 10) - with_lora(s / 10) for s in range(1, 10)])


def lora(models: Path) -> None:
    from latentloom.diffusion import checkpoint, device, patching
    from latentloom.diffusion.residency import Residency
    from latentloom.diffusion.values import WeightsFile

    residency, (model, clip, _) = (
        Residency(device.choose("auto", "auto")),
        checkpoint.describe(models / "checkpoints" / CHECKPOINT),
    )

    def switch(strength: float) -> None:
        unet, text = patching.with_lora(model, clip, WeightsFile.at(models / "loras" / LORA), strength, strength)
        for network in (unet.network, *text.networks):
            residency.module(network)

    switch(0)
    report("switching LoRA, in UNet and text encoder", [timed(lambda s=s: switch(s)) for s in (1, 0.8, 0, 0.6, 0.4)])


def previews(models: Path, data: str) -> None:
    import latentloom
    from latentloom.nodes.sampling_tasks import StepReporter

    seconds, reporting = [], StepReporter.__call__
    StepReporter.__call__ = lambda *step: seconds.append(timed(lambda: reporting(*step)))
    session = latentloom.Session(models=models, data=data)
    session.run(TXT2IMG, checkpoint=CHECKPOINT, width=128, height=128, steps=1)
    seconds.clear()
    whole = timed(lambda: session.run(TXT2IMG, checkpoint=CHECKPOINT, width=128, height=128, steps=8))
    print(f"{'previews, as a share of a 128×128 picture':44}{sum(seconds) / whole:.2%}")


def large_picture(models: Path, data: str) -> None:
    import latentloom

    session, flow = latentloom.Session(models=models, data=data), latentloom.Workflow()
    canvas = flow.EmptyLatentImage(width=flow.input("side"), height=flow.input("side"))
    vae = flow.CheckpointLoaderSimple(ckpt_name=CHECKPOINT).vae
    flow.SaveImage(images=flow.VAEDecodeTiled(samples=canvas, vae=vae))
    session.run(flow, side=64)
    for side in (512, 2048):
        report(f"decoding {side}×{side} in tiles, and saving", [timed(lambda side=side: session.run(flow, side=side))])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        latentloom = [sys.executable, "-m", "latentloom", "--models", sys.argv[1], "--data", data]
        command_line(latentloom)
        first_pictures(latentloom)
        server(latentloom)
        loading(Path(sys.argv[1]), data)
        previews(Path(sys.argv[1]), data)
        large_picture(Path(sys.argv[1]), data)
    lora(Path(sys.argv[1]))
