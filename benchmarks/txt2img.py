"""Time one warm picture, from prompt to pixels, in Latentloom, diffusers and OpenVINO.

    python benchmarks/txt2img.py CHECKPOINT [--size 512] [--steps 20] [--batch 1] [--repeats 1] [--only NAME ...]

The checkpoint is SD 1.x or SDXL. Each contender gets a fresh process. "First" is its launch, loading and one picture
of two steps. The timed pictures have prompts and seeds that it has not seen, and ours are also saved as PNG. The rate
of steps leaves out what a picture of one step takes. `pip install --no-deps openvino` brings that one without its
telemetry.
"""

import argparse
import itertools
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from processes import in_a_new_process

Paint = Callable[[str, int, int], object]  # prompt, seed, steps
WORKFLOW = Path(__file__).parents[1] / "workflows" / "txt2img.json"


def ours(job: argparse.Namespace, data: str, fast: bool = False) -> Paint:
    import latentloom

    session = latentloom.Session(data=data, fast=fast)
    fixed = {"checkpoint": job.checkpoint, "width": job.size, "height": job.size, "batch_size": job.batch, "cfg": 7}
    return lambda prompt, seed, steps: session.run(
        WORKFLOW, prompt=prompt, negative=f"not {prompt}", seed=seed, steps=steps, **fixed
    )


def stock_pipeline(dtype_name: str, checkpoint: Path, device: str) -> Any:
    import torch
    from diffusers import DPMSolverMultistepScheduler, StableDiffusionPipeline, StableDiffusionXLPipeline
    from transformers import CLIPTextModelWithProjection

    from latentloom.diffusion import networks
    from latentloom.diffusion.checkpoint import describe
    from latentloom.diffusion.tokenizer import clip_tokenizer

    # Our loader gives diffusers' and transformers' own modules, untouched; from_single_file would need the Hub.
    dtype = getattr(torch, dtype_name)
    model, clip, coder = describe(checkpoint)
    unet, vae, *encoders = (networks.load(part).to(dtype) for part in (model.network, coder.network, *clip.networks))
    for encoder in encoders:
        encoder.embeddings.register_buffer("position_ids", torch.arange(77)[None])
    unet.register_to_config(sample_size=64)
    vae.register_to_config(force_upcast=False)
    unet.to(memory_format=torch.channels_last)
    vae.to(memory_format=torch.channels_last)
    tokenizer = clip_tokenizer()
    tokenizer.model_max_length = 77
    betas = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
    scheduler = DPMSolverMultistepScheduler(**betas, use_karras_sigmas=True, steps_offset=1)
    if len(encoders) == 1:
        return StableDiffusionPipeline(vae, *encoders, tokenizer, unet, scheduler, None, None, None, False).to(device)
    encoders[1].config.projection_dim = encoders[1].config.hidden_size
    with torch.device("meta"):
        pooling = CLIPTextModelWithProjection(encoders[1].config)
    pooling.text_model, pooling.text_projection = encoders[1], encoders[1].text_projection
    return StableDiffusionXLPipeline(vae, encoders[0], pooling, tokenizer, tokenizer, unet, scheduler).to(device)


def pipeline(dtype_name: str, job: argparse.Namespace, data: str) -> Paint:
    import torch

    return painter(stock_pipeline(dtype_name, job.checkpoint, "cuda" if torch.cuda.is_available() else "cpu"), job)


def painter(pipe: Any, job: argparse.Namespace) -> Paint:
    import torch

    pipe.set_progress_bar_config(disable=True)
    fixed = {"width": job.size, "height": job.size, "num_images_per_prompt": job.batch, "guidance_scale": 7}
    return lambda prompt, seed, steps: pipe(
        prompt, negative_prompt=f"not {prompt}", num_inference_steps=steps, generator=torch.manual_seed(seed), **fixed
    )


def openvino(job: argparse.Namespace, data: str) -> Paint:
    """The UNet and the decoder converted for this one size, in the best precision that the processor has."""
    import openvino as ov
    import torch

    def compiled(call: Callable[..., Any], module: Any) -> Callable[..., Any]:
        for weight in module.parameters():
            weight.data = torch.empty(0)
        model = ov.compile_model(Path(data, f"{type(module).__name__}.xml"), "CPU", {"PERFORMANCE_HINT": "LATENCY"})
        return lambda *inputs: (torch.from_numpy(model([one.contiguous().numpy() for one in inputs])[0]),)

    in_a_new_process(convert, job, data)  # since memory may not hold SDXL's weights three times
    return replacing_networks(compiled, job)


def convert(job: argparse.Namespace, data: str) -> None:
    import openvino as ov
    import torch

    def converting(call: Callable[..., Any], module: Any) -> Callable[..., Any]:
        class Plain(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.module = module

            def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
                return call(*inputs)[0]

        def run(*inputs: torch.Tensor) -> Any:
            model = ov.convert_model(Plain(), example_input=inputs, input=[one.shape for one in inputs])
            ov.save_model(model, Path(data, f"{type(module).__name__}.xml"))
            return call(*inputs)

        return run

    replacing_networks(converting, job)("a lighthouse", 0, 1)


def replacing_networks(replace: Callable[..., Callable[..., Any]], job: argparse.Namespace) -> Paint:
    """`replace` gets the UNet and the decoder, each as a function of tensors and as a module."""
    import torch

    def denoise(x: torch.Tensor, time: torch.Tensor, context: torch.Tensor, *added: torch.Tensor) -> Any:
        extras = dict(zip(("text_embeds", "time_ids"), added, strict=False))
        return forward(x, time, context, added_cond_kwargs=extras, return_dict=False)

    pipe = stock_pipeline("float32", job.checkpoint, "cpu")
    forward = pipe.unet.forward
    unet, decode = replace(denoise, pipe.unet), replace(partial(pipe.vae.decode, return_dict=False), pipe.vae)
    pipe.unet.forward = lambda x, time, encoder_hidden_states, added_cond_kwargs, **_: unet(
        x, time.float()[None], encoder_hidden_states, *(added_cond_kwargs or {}).values()
    )
    pipe.vae.decode = lambda x, **_: decode(x)
    return painter(pipe, job)


CONTENDERS = {
    "latentloom": ours,
    "latentloom-fast": partial(ours, fast=True),
    **{f"diffusers-{name}": partial(pipeline, name) for name in ("float32", "bfloat16", "float16")},
    "openvino": openvino,
}


def measure(name: str, job: argparse.Namespace) -> tuple[float, float, float, float]:
    """Seconds for the first picture and for a warm one, steps a second, and the process's peak memory in GB."""
    if not name.startswith("latentloom"):
        os.environ["THP_MEM_ALLOC_ENABLE"] = "0"  # torch's default, which importing our loader would change
    seeds, launch = itertools.count(), time.perf_counter()

    def timed(steps: int) -> float:
        seed, start = next(seeds), time.perf_counter()
        paint(f"a lighthouse at dusk, number {seed}", seed, steps)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as data:
        paint = CONTENDERS[name](job, data)
        timed(2)
        first = time.perf_counter() - launch
        whole, short = (statistics.median(timed(steps) for _ in range(job.repeats)) for steps in (job.steps, 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return first, whole, (job.steps - 1) / (whole - short), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=lambda text: Path(text).absolute())
    for option, default in {"size": 512, "steps": 20, "batch": 1, "repeats": 1}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    usual = ["latentloom", "latentloom-fast", "diffusers-float32", "openvino"]
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=usual)
    job, times = parser.parse_args(), []
    print(f"{'':20}{'picture':>10}{'ratio':>8}{'steps/s':>9}{'first':>9}{'host memory':>13}")
    for name in job.only:
        first, seconds, rate, peak = in_a_new_process(measure, name, job)
        times.append(seconds)
        print(
            f"{name:20}{seconds:8.3f} s{seconds / times[0]:7.2f}x{rate:9.3f}{first:7.1f} s{peak:10.1f} GB", flush=True
        )


if __name__ == "__main__":
    main()
