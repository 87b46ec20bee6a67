"""Time a LoRA training step in Latentloom, and in diffusers with PEFT (`pip install peft`).

    python benchmarks/lora_training.py CHECKPOINT [--size 512] [--steps 4]

Both train rank 16 on the attention layers at a batch of 1, from cached latents and text, in the device's default
precision. Each gets a fresh process, and its first step is not counted.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from processes import in_a_new_process

RANK = 16
Tick = Callable[[], None]


def ours(checkpoint: Path, size: int, steps: int, tick: Tick) -> None:
    from PIL import Image

    import latentloom
    from latentloom.engine.events import Progress

    with tempfile.TemporaryDirectory() as data:
        (folder := Path(data, "pictures")).mkdir()
        Image.effect_noise((size, size), 60).save(folder / "noise.png")
        inputs = {"checkpoint": checkpoint, "dataset": folder, "caption": "noise", "prompt": "", "size": size}
        inputs |= {"steps": steps, "rank": RANK, "canvas.width": 64, "canvas.height": 64, "sampler.steps": 1}
        session = latentloom.Session(data=data)
        program = session.validate(Path(__file__).parents[1] / "workflows" / "train-lora.json", inputs)
        session.execute(program, lambda event: tick() if isinstance(event, Progress) and event.loss else None)


def peft(checkpoint: Path, size: int, steps: int, tick: Tick) -> None:
    os.environ["THP_MEM_ALLOC_ENABLE"] = "0"  # torch's default, which importing our loader would change
    import torch
    from diffusers import DDPMScheduler
    from diffusers.training_utils import cast_training_params
    from peft import LoraConfig

    from latentloom.diffusion import networks
    from latentloom.diffusion.checkpoint import describe
    from latentloom.diffusion.device import choose

    target, dtype = (device := choose("auto", "auto")).target, device.precision
    unet = networks.load(describe(checkpoint)[0].network).to(target, dtype).to(memory_format=torch.channels_last)
    unet.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=["to_q", "to_k", "to_v", "to_out.0"]))
    cast_training_params(unet)
    weights = [weight for weight in unet.parameters() if weight.requires_grad]
    optimizer, scheduler = torch.optim.AdamW(weights, 1e-4), DDPMScheduler()
    clean, text = torch.randn(1, 4, size // 8, size // 8, device=target), torch.randn(1, 77, 768, device=target)
    for _ in range(steps):
        noise, timestep = torch.randn_like(clean), torch.randint(1000, (1,), device=target)
        with torch.autocast(target.type, dtype, enabled=dtype != torch.float32):
            guess = unet(scheduler.add_noise(clean, noise, timestep), timestep, text).sample
        (loss := torch.nn.functional.mse_loss(guess.float(), noise)).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        tick()


def measure(train: Callable[..., None], checkpoint: Path, size: int, steps: int) -> float:
    times: list[float] = []
    train(checkpoint, size, steps + 1, lambda: times.append(time.perf_counter()))
    return statistics.median(later - earlier for earlier, later in pairwise(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--steps", type=int, default=4)
    arguments, seconds = parser.parse_args(), []
    for name, train in (("latentloom", ours), ("diffusers with PEFT", peft)):
        seconds.append(
            in_a_new_process(measure, train, arguments.checkpoint.absolute(), arguments.size, arguments.steps)
        )
        print(f"{name:24}{seconds[-1]:8.2f} s a step {seconds[-1] / seconds[0]:6.2f}x", flush=True)


if __name__ == "__main__":
    main()
