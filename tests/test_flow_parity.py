"""SD3 and FLUX.1 at their real widths and a reduced depth, against what ComfyUI gave on a CPU in float32."""

import shutil
from functools import partial
from pathlib import Path

import flow_standins as shapes
import numpy as np
import pytest
import standins
import torch
from flow_graphs import encoders, graph, latent, with_lora
from flow_standins import filled, in_fp8, under
from helpers import relative_error
from safetensors.torch import save_file

import latentloom
from latentloom.diffusion.samplers import SAMPLERS
from latentloom.diffusion.schedules import SCHEDULES

PARITY = Path(__file__).parent / "parity"
pytestmark = pytest.mark.parity

CLIP_L, CLIP_G = shapes.clip(12, 768, 3072), shapes.clip(32, 1280, 5120, is_projected=True)
T5 = shapes.t5(4096, 10240, 64, 64, 32128)
flux = partial(shapes.flux, 3072, (1, 1), 4096, 768)
sd3 = partial(shapes.sd3, context=4096, pooled=2048, side=192)
NARROW = sd3(256, 4, is_35=False, dual=0)  # as deep as ComfyUI takes that width to be


def t5():
    """T5 does not scale its attention, so its queries are small."""
    return {key: value / 8 if key.endswith(".q.weight") else value for key, value in filled(T5).items()}


def schnell_checkpoint():
    texts = under("t5xxl.transformer.", in_fp8(t5())) | under("clip_l.transformer.", filled(CLIP_L))
    denoiser = under("model.diffusion_model.", in_fp8(filled(flux(guidance=False))))
    return denoiser | under("text_encoders.", texts) | under("vae.", shapes.vae(is_tiny=False))


def large_checkpoint():
    denoiser = under("model.diffusion_model.", in_fp8(filled(sd3(2432, 2, dual=0)), "scale_weight"))
    texts = under("clip_l.transformer.", filled(CLIP_L)) | under("clip_g.transformer.", filled(CLIP_G, "g"))
    return denoiser | under("text_encoders.", texts) | under("first_stage_model.", shapes.vae(is_tiny=False))


def controlnet(kind, pooled=2048):
    return filled(shapes.sd35_controlnet(256, 2, pooled)) | {"control_type": np.array([kind], np.float32)}


FILES = {
    "text_encoders/clip_l": lambda: filled(CLIP_L),
    "text_encoders/clip_g": lambda: filled(CLIP_G, "g"),
    "text_encoders/t5": t5,
    "vae/ae": lambda: shapes.vae(is_tiny=False),
    "diffusion_models/dev": lambda: filled(flux()),
    "diffusion_models/fill": lambda: in_fp8(filled(flux(384)), "scale_weight"),
    "diffusion_models/canny": lambda: in_fp8(filled(flux(128))),
    "diffusion_models/sd3": lambda: filled(NARROW),
    "diffusion_models/medium": lambda: filled(sd3(1536, 2, is_35=False, dual=0)),
    "diffusion_models/sd35": lambda: filled(sd3(1536, 2)),
    "checkpoints/schnell-fp8": schnell_checkpoint,
    "checkpoints/large-scaled": large_checkpoint,
    "loras/flux-lora": lambda: shapes.lora(flux())[0] | shapes.lora(CLIP_L, "lora_te1_")[0],
    "loras/sd35-lora": lambda: shapes.lora(sd3(1536, 2))[0] | shapes.lora(T5, "lora_te3_")[0],
    "controlnet/edges": lambda: controlnet(1),
    "controlnet/depth": lambda: controlnet(2),
    "controlnet/blur": lambda: controlnet(0, pooled=256),
    "embeddings/both": lambda: {
        "clip_l": standins.weight("embedding", (2, 768)),
        "clip_g": standins.weight("embedding", (2, 1280)),
    },
}

LONG = "a (red:1.3) fox, “café”, \\(not\\) in the (deep (snow)), " + "a lighthouse on a cliff at dusk, " * 12
PICTURE = {"picture": {"image": "scene0-hole.png"}}
SHOWN = {"positive": ["positive", 0], "negative": ["negative", 0], "pixels": ["picture", 0], "vae": ["vae", 0]}
FROM_SHOWN = {"positive": ["shown", 0], "negative": ["shown", 1]}
ONLY_CLIP = encoders("sd3", "clip_l", "clip_g")
narrow = partial(graph, "sd3", 3.0, clip=ONLY_CLIP, canvas={"width": 64, "height": 48})


def from_checkpoint(name, file, cfg):
    texts = {side: {"clip": ["unet", 1]} for side in ("positive", "negative")}
    return graph(name, cfg, unet=("CheckpointLoaderSimple", {"ckpt_name": f"{file}.safetensors"}), **texts)


def sd3_prompts(first, second, third, padding="none"):
    texts = {"clip_l": first, "clip_g": second, "t5xxl": third, "empty_padding": padding}
    return narrow(
        clip=encoders("sd3", "t5", "clip_g", "clip_l"), positive=("CLIPTextEncodeSD3", {"clip": ["clip", 0]} | texts)
    )


def controlled(file):
    inputs = {"positive": ["positive", 0], "negative": ["negative", 0], "image": ["picture", 0], "vae": ["vae", 0]}
    inputs |= {"control_net": ["net", 0], "strength": 0.7, "start_percent": 0, "end_percent": 0.6}
    net = ("ControlNetLoader", {"control_net_name": f"{file}.safetensors"})
    return narrow(3, net=net, shown=("ControlNetApplyAdvanced", inputs), sampler=FROM_SHOWN, **PICTURE)


def two_stages():
    common = {
        "model": ["unet", 0],
        "positive": ["positive", 0],
        "negative": ["negative", 0],
        "noise_seed": 3,
        "steps": 5,
    }
    common |= {"cfg": 3, "sampler_name": "euler", "scheduler": "normal"}
    first = {"latent_image": ["canvas", 0], "add_noise": "enable", "start_at_step": 1, "end_at_step": 3}
    second = {"latent_image": ["first", 0], "add_noise": "disable", "start_at_step": 3, "end_at_step": 9}
    return narrow(
        first=("KSamplerAdvanced", common | first | {"return_with_leftover_noise": "enable"}),
        sampler=("KSamplerAdvanced", common | second | {"return_with_leftover_noise": "disable"}),
    )


def kontext():
    nodes = {
        "small": (
            "ImageScale",
            {"image": ["picture", 0], "upscale_method": "area", "width": 40, "height": 56, "crop": "center"},
        )
    }
    nodes["second"] = ("VAEEncode", {"pixels": ["small", 0], "vae": ["vae", 0]})
    for name, before, picture in (("one", "positive", "second"), ("two", "one", "encoded"), ("three", "two", "second")):
        nodes[name] = ("ReferenceLatent", {"conditioning": [before, 0], "latent": [picture, 0]})
    return graph("dev", steps=1, sampler={"positive": ["three", 0]}, **nodes, **PICTURE)


# ComfyUI has no flow form of these, and so adds too much noise. `plms` is ours.
OUR_OWN = ("ddpm", "res_multistep_ancestral", "res_multistep_ancestral_cfg_pp", "dpmpp_2s_ancestral_cfg_pp", "plms")
MASKED = ("SetLatentNoiseMask", {"samples": ["encoded", 0], "mask": ["picture", 1]})
CASES = {
    **{f"with-{name.replace('_', '-')}": narrow(6, name) for name in SAMPLERS if name not in OUR_OWN},
    **{f"along-{name}": narrow(4, sampler={"scheduler": name}) for name in SCHEDULES},
    "sd3-medium": graph("sd3", 4, unet={"unet_name": "medium.safetensors"}),
    "sd35-medium": graph("sd35", 4),
    "sd35-medium-lora": graph("sd35", 4, **with_lora("sd35-lora", 0.8), sampler={"model": ["lora", 0]}),
    "sd35-large-scaled-fp8": from_checkpoint("sd35", "large-scaled", 4),
    "sd3-long-weighted": narrow(clip=encoders("sd3", "clip_l", "clip_g", "t5"), positive={"text": LONG}),
    "sd3-embedding": narrow(clip=encoders("sd3", "clip_l", "clip_g", "t5"), positive={"text": "a embedding:both fox"}),
    "sd3-skip": narrow(
        clip=encoders("sd3", "clip_l", "t5"),
        skip=("CLIPSetLastLayer", {"clip": ["clip", 0], "stop_at_clip_layer": -2}),
        positive={"clip": ["skip", 0]},
    ),
    **{f"sd3-only-{name}": narrow(clip=encoders("sd3", name)) for name in ("clip_l", "clip_g", "t5")},
    "sd3-three-prompts": sd3_prompts(LONG, "a bird", "snow"),
    "sd3-no-clip-prompt": sd3_prompts("", "", "snow"),
    "sd3-no-t5-prompt": sd3_prompts("a fox", "", ""),
    "sd3-empty-prompts": sd3_prompts("", "", "", "empty_prompt"),
    "sd3-shift": narrow(
        shift=("ModelSamplingSD3", {"model": ["unet", 0], "shift": 5.5}), sampler={"model": ["shift", 0]}
    ),
    "sd3-odd-batch": narrow(canvas=("EmptyLatentImage", {"width": 72, "height": 40, "batch_size": 2})),
    "sd3-img2img": narrow(sampler={"latent_image": ["encoded", 0], "denoise": 0.6}, **PICTURE),
    "sd3-inpaint": narrow(
        3,
        masked=MASKED,
        soft=("DifferentialDiffusion", {"model": ["unet", 0]}),
        sampler={"latent_image": ["masked", 0], "model": ["soft", 0]},
        **PICTURE,
    ),
    "sd3-two-stages": two_stages(),
    **{f"sd35-steered-by-{name}": controlled(name) for name in ("edges", "depth", "blur")},
    "flux-dev": graph("dev", positive={"text": LONG}, sampler={"scheduler": "normal"}),
    "flux-dev-lora": graph("dev", **with_lora("flux-lora", 0.8), sampler={"model": ["lora", 0]}),
    "flux-dev-shifted-odd": graph(
        "dev",
        positive=("CLIPTextEncodeFlux", {"clip": ["clip", 0], "clip_l": "a fox", "t5xxl": "snow", "guidance": 2}),
        shift=(
            "ModelSamplingFlux",
            {"model": ["unet", 0], "max_shift": 1.3, "base_shift": 0.4, "width": 768, "height": 512},
        ),
        canvas=("EmptyLatentImage", {"width": 72, "height": 40, "batch_size": 1}),
        sampler={"model": ["shift", 0]},
    ),
    "flux-schnell-fp8": from_checkpoint("schnell", "schnell-fp8", 1),
    "flux-kontext": kontext(),
    "flux-canny": graph(
        "canny",
        steps=1,
        shown=("InstructPixToPixConditioning", SHOWN),
        sampler=FROM_SHOWN | {"latent_image": ["shown", 2]},
        **PICTURE,
    ),
    "flux-fill": graph(
        "fill",
        shown=("InpaintModelConditioning", SHOWN | {"mask": ["picture", 1], "noise_mask": True}),
        sampler=FROM_SHOWN | {"latent_image": ["shown", 2]},
        **PICTURE,
    ),
}


def write_needed(workflow, models):
    for name, build in FILES.items():
        stem, path = name.rpartition("/")[2], models / f"{name}.safetensors"
        if (f"'{stem}.safetensors'" in str(workflow) or f"embedding:{stem}" in str(workflow)) and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            save_file({key: torch.as_tensor(value) for key, value in build().items()}, path)


@pytest.fixture(scope="module")
def real_width(tmp_path_factory):
    data = tmp_path_factory.mktemp("flow-parity")
    shutil.copytree(PARITY / "inputs", data / "input")
    yield latentloom.Session(data=data, device="cpu", precision="fp32", model_memory="5GB")
    shutil.rmtree(data)


@pytest.mark.parametrize("case", CASES)
def test_flow_result_is_comfyuis(real_width, case):
    write_needed(CASES[case], real_width.settings.models)
    error = relative_error(latent(real_width, CASES[case]), np.load(PARITY / "flow.npz")[case])
    print(f"{case}: relative error {error:.1e}")
    assert error < 5e-4
