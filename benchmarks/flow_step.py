"""Time one denoising step of each flow family, in Latentloom and in diffusers at the same precision.

    python benchmarks/flow_step.py [--size 512] [--repeats 3] [--device auto] [--precision auto] [--only NAME ...]

The models are stand-ins of the real width, with three blocks. The two contenders take turns, with the same weights and
inputs, and each one's best time counts. `--processor-time` is for a busy machine.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentloom.diffusion import checkpoint
from latentloom.diffusion.denoiser import GuidedDenoiser
from latentloom.diffusion.device import Device, choose
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.patch_tokens import latent_of, positions, tokens_of
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.values import Conditioning, Cue, Guider, Latent, Model

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import flow_pipelines
import flow_standins
import standins

SIGMA, GUIDANCE = 0.5, 4.0  # bfloat16 holds both a thousand times over exactly
FLUX = {"num_layers": 1, "num_single_layers": 2, "num_attention_heads": 24}
SD3 = {"num_attention_heads": 38, "caption_projection_dim": 2432, "dual_attention_layers": (), "pos_embed_max_size": 96}
# The shapes, diffusers' configuration, and the size of an ordinary prompt's context and of its pooled summary.
MODELS = {
    "sd35": (
        flow_standins.sd3(2432, 3, 4096, 2048, dual=0, side=96),
        SD3 | {"joint_attention_dim": 4096, "pooled_projection_dim": 2048},
        (154, 4096, 2048),
    ),
    "dev": (
        flow_standins.flux(3072, (1, 2), 4096, 768),
        FLUX | {"joint_attention_dim": 4096, "pooled_projection_dim": 768},
        (256, 4096, 768),
    ),
    "klein": (flow_standins.flux2(3072, (1, 2), 7680), FLUX | {"joint_attention_dim": 7680}, (512, 7680, 0)),
    "z": (
        flow_standins.z_image(3840, 2, 1, 2560),
        {"dim": 3840, "n_heads": 30, "n_kv_heads": 30, "cap_feat_dim": 2560},
        (32, 2560, 0),
    ),
}


def ours(model: Model, device: Device, x: Tensor, context: Tensor, pooled: Tensor) -> Callable[[], Tensor]:
    cue = Cue(model.family, context.numpy(), pooled.numpy(), guidance=GUIDANCE)
    guider = Guider(model, (Conditioning((cue,)), Conditioning(())), (1,))
    denoise, x = GuidedDenoiser(Residency(device), guider, Latent(x.numpy())), x.to(device.target)
    return lambda: (x - denoise(x, SIGMA)) / SIGMA


def theirs(name: str, module: Any, x: Tensor, context: Tensor, pooled: Tensor) -> Callable[[], Tensor]:
    x, context, pooled = (one.to(module.device, module.dtype) for one in (x, context, pooled))
    sigma, guidance = (torch.tensor([one], device=x.device) for one in (SIGMA, GUIDANCE))
    if name == "sd35":
        return lambda: module(x, context, pooled, 1000 * sigma)[0]
    if name == "z":
        return lambda: -module([x[0, :, None]], 1 - sigma, [context[0]])[0][0].transpose(0, 1)
    patch, words = 2 if name == "dev" else 1, range(context.shape[1])
    size = (x.shape[2] // patch, x.shape[3] // patch)
    if name == "dev":
        places = positions(0, *map(range, size)), 0 * positions(words, 0, 0)
        more = {"pooled_projections": pooled, "guidance": guidance}
    else:
        places, more = (positions(0, *map(range, size), 0), positions(0, 0, 0, words)), {}
    more["img_ids"], more["txt_ids"] = (torch.tensor(one, device=x.device) for one in places)
    return lambda: latent_of(module(tokens_of(x, patch), context, timestep=sigma, **more)[0], size, patch)


def compare(name: str, job: argparse.Namespace, device: Device, folder: Path) -> str:
    shapes, config, (tokens, width, pooled) = MODELS[name]
    tensors, dtype = flow_standins.filled(shapes), device.dtype("transformer")
    model = checkpoint.describe_denoiser(standins.write(tensors, folder / "model.safetensors"))
    family, side = FAMILIES[model.family], job.size // FAMILIES[model.family].latent_factor
    inputs = torch.randn(1, family.latent_channels, side, side), torch.randn(1, tokens, width), torch.randn(1, pooled)
    weights = {key: torch.from_numpy(tensors.pop(key)).to(device.target, dtype) for key in list(tensors)}
    steps = ours(model, device, *inputs), theirs(name, flow_pipelines.transformer(name, weights, **config), *inputs)
    clock = time.process_time if job.processor_time else time.perf_counter

    def timed(step: Callable[[], Tensor]) -> float:
        start = clock()
        step().cpu()
        return clock() - start

    got, expected = (step().float() for step in steps)  # also to warm up
    own, other = map(min, zip(*([timed(step) for step in steps] for _ in range(job.repeats)), strict=True))
    error = float((got - expected).norm() / expected.norm())
    return f"| {model.family} | {own:.4g} | {other:.4g} | {other / own:.2f}× | {error:.0e} |"


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--processor-time", action="store_true")
    job = parser.parse_args()
    device = choose(job.device, job.precision)
    print(f"{device.fingerprint()}, {job.size}×{job.size}\n")
    print("| Family | Latentloom (s) | diffusers (s) | Speed | Difference |\n|---|---|---|---|---|")
    for name in job.only:
        with tempfile.TemporaryDirectory() as folder:
            print(compare(name, job, device, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
