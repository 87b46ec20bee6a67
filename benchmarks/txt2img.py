"""Time one warm picture, from prompt to pixels, in Latentloom, diffusers and OpenVINO.

    python benchmarks/txt2img.py CHECKPOINT [--size 512] [--steps 20] [--only NAME ...]

Each contender gets a fresh process, one step at full size to warm up, and then a prompt and a seed it has not seen.
`pip install --no-deps openvino` brings that one without its telemetry.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

Paint = Callable[[str, int, int], object]  # prompt, seed, steps
WORKFLOW = Path(__file__).parents[1] / "workflows" / "txt2img.json"


def ours(checkpoint: Path, size: int, data: str) -> Paint:
    import latentloom

    session, fixed = latentloom.Session(data=data), {"checkpoint": checkpoint, "width": size, "height": size, "cfg": 7}
    return lambda prompt, seed, steps: session.run(
        WORKFLOW, prompt=prompt, negative=f"not {prompt}", seed=seed, steps=steps, **fixed
    )


def stock_pipeline(dtype_name: str, checkpoint: Path, device: str) -> Any:
    import torch
    from diffusers import DPMSolverMultistepScheduler, StableDiffusionPipeline

    from latentloom.diffusion import networks
    from latentloom.diffusion.checkpoint import describe
    from latentloom.diffusion.tokenizer import clip_tokenizer

    # Our loader gives diffusers' and transformers' own modules, untouched; from_single_file would need the Hub.
    dtype = getattr(torch, dtype_name)
    model, clip, coder = describe(checkpoint)
    unet, text_encoder, vae = (networks.load(part).to(dtype) for part in (model.network, *clip.networks, coder.network))
    text_encoder.embeddings.register_buffer("position_ids", torch.arange(77)[None])
    unet.register_to_config(sample_size=64)
    unet.to(memory_format=torch.channels_last)
    vae.to(memory_format=torch.channels_last)
    tokenizer = clip_tokenizer()
    tokenizer.model_max_length = 77
    betas = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
    scheduler = DPMSolverMultistepScheduler(**betas, use_karras_sigmas=True, steps_offset=1)
    return StableDiffusionPipeline(vae, text_encoder, tokenizer, unet, scheduler, None, None, None, False).to(device)


def pipeline(dtype_name: str, checkpoint: Path, size: int, data: str) -> Paint:
    import torch

    return painter(stock_pipeline(dtype_name, checkpoint, "cuda" if torch.cuda.is_available() else "cpu"), size)


def painter(pipe: Any, size: int) -> Paint:
    import torch

    return lambda prompt, seed, steps: pipe(
        prompt, size, size, steps, guidance_scale=7, negative_prompt=f"not {prompt}", generator=torch.manual_seed(seed)
    )


def openvino(checkpoint: Path, size: int, data: str) -> Paint:
    """The UNet and the decoder converted for this one size, in the best precision that the processor has."""
    import openvino as ov
    import torch

    def compiled(module: Any, method: str, *examples: torch.Tensor) -> Callable[..., tuple[torch.Tensor]]:
        class Plain(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.module = module

            def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
                return getattr(self.module, method)(*inputs, return_dict=False)[0]

        model = ov.convert_model(Plain(), example_input=examples, input=[one.shape for one in examples])
        run = ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
        return lambda *inputs: (torch.from_numpy(run([one.contiguous().numpy() for one in inputs])[0]),)

    pipe, latents = stock_pipeline("float32", checkpoint, "cpu"), torch.zeros(2, 4, size // 8, size // 8)
    unet = compiled(pipe.unet, "forward", latents, torch.ones(1), torch.zeros(2, 77, 768))
    decode = compiled(pipe.vae, "decode", latents[:1])
    pipe.unet.forward = lambda x, time, encoder_hidden_states, **_: unet(x, time.float()[None], encoder_hidden_states)
    pipe.vae.decode = lambda x, **_: decode(x)
    return painter(pipe, size)


CONTENDERS = {
    "latentloom": ours,
    "diffusers-float32": partial(pipeline, "float32"),
    "diffusers-bfloat16": partial(pipeline, "bfloat16"),
    "openvino": openvino,
}


def measure(name: str, checkpoint: Path, size: int, steps: int) -> tuple[float, float]:
    """Seconds, and the process's peak memory in GB."""
    if name != "latentloom":
        os.environ["THP_MEM_ALLOC_ENABLE"] = "0"  # torch's default, which importing our loader would change
    with tempfile.TemporaryDirectory() as data:
        paint = CONTENDERS[name](checkpoint, size, data)
        paint("a fox in fresh snow", 1, 1)
        start = time.perf_counter()
        paint("a lighthouse at dusk", 2, steps)
        seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    arguments = parser.parse_args()
    times = []
    for name in arguments.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = process.submit(measure, name, arguments.checkpoint.absolute(), arguments.size, arguments.steps)
            seconds, peak = job.result()
        times.append(seconds)
        print(f"{name:20}{seconds:8.1f} s {seconds / times[0]:6.2f}x {peak:6.2f} GB at peak", flush=True)


if __name__ == "__main__":
    main()
