"""Whole runs, from the prompt to the latent, against diffusers' pipelines in float32."""

import diffusers
import flow_pipelines
import flow_standins
import numpy as np
import pytest
import standins
import torch
from flow_graphs import HEIGHT, NEGATIVE, PROMPT, SEED, STEPS, WIDTH, graph, latent, with_lora
from helpers import relative_error
from PIL import Image
from safetensors.numpy import load_file

TOLERANCE = 5e-4
NAMES = ("sd3", "sd35", "dev", "schnell", "klein", "z")
CFG = 3.0
SIZE = {"width": WIDTH, "height": HEIGHT}
EVEN = np.linspace(1, 1 / STEPS, STEPS).tolist()
# Each encoder's file, and how kohya's and OneTrainer's LoRAs call it.
TEXT_LORAS = {
    "sd3": {"clip_l": "lora_te1_", "clip_g": "lora_te2_", "t5": "lora_te3_"},
    "dev": {"clip_l": "lora_te1_", "t5": "lora_te3_"},
    "z": {"qwen": "lora_te_"},
}


def ours(name, model="unet", **changes):
    """With the schedule and the guidance of the family's pipeline."""
    sampler = {"model": [model, 0]} | changes.pop("sampler", {})
    if name == "klein":
        guider = {"positive": ["positive", 0], "negative": ["negative", 0], "cfg": CFG} | sampler
        rest = {"noise_seed": SEED, "sampler": ["euler", 0], "sigmas": ["sigmas", 0], "latent_image": ["canvas", 0]}
        changes |= {"sigmas": ("Flux2Scheduler", {"steps": STEPS} | SIZE), "euler": ("KSamplerSelect", {})}
        return graph(name, **changes, sampler=("SamplerCustom", guider | rest))
    if name in ("dev", "canny", "fill"):
        changes["shift"] = ("ModelSamplingFlux", {"model": [model, 0]} | SIZE)
        changes["guided"] = (
            "FluxGuidance",
            {"conditioning": sampler.get("positive", ["positive", 0]), "guidance": 2.5},
        )
        sampler |= {"model": ["shift", 0], "positive": ["guided", 0]}
    return graph(name, CFG if name in ("sd3", "sd35", "z") else 1, **changes, sampler=sampler)


def theirs(pipeline, name, **options):
    """The latent that the pipeline gives its VAE."""
    options |= {"num_inference_steps": STEPS, "sigmas": EVEN, "output_type": "latent"} | SIZE
    channels, factor = (128, 16) if name == "klein" else (16, 8)
    noise = torch.randn(1, channels, HEIGHT // factor, WIDTH // factor, generator=torch.Generator().manual_seed(SEED))
    if name == "klein":
        negative = pipeline.encode_prompt(NEGATIVE)[0].detach()
        result = pipeline(prompt=PROMPT, negative_prompt_embeds=negative, guidance_scale=CFG, latents=noise, **options)[
            0
        ]
        statistics = pipeline.vae.bn.running_mean, pipeline.vae.bn.running_var
        return torch.batch_norm(torch.pixel_unshuffle(result, 2), None, None, *statistics, False, 0, 1e-4, False)
    if name.startswith("sd3"):
        options |= {"negative_prompt": NEGATIVE, "guidance_scale": CFG, "max_sequence_length": 77}
        result = pipeline(prompt=PROMPT, latents=noise, **options)[0]
    elif name == "z":  # its scale counts from the positive prompt
        result = pipeline(prompt=PROMPT, negative_prompt=NEGATIVE, guidance_scale=CFG - 1, latents=noise, **options)[0]
    else:
        noise = pipeline._pack_latents(noise, *noise.shape)
        tokens = pipeline(prompt=PROMPT, guidance_scale=2.5, max_sequence_length=256, latents=noise, **options)[0]
        result = pipeline._unpack_latents(tokens, HEIGHT, WIDTH, 8)
    return result / pipeline.vae.config.scaling_factor + pipeline.vae.config.shift_factor


def picture_of(session):
    return Image.open(session.settings.data / "input" / "picture.png")


def agree(got, expected):
    print(f"relative error {(error := relative_error(got, expected)):.1e}")
    return error < TOLERANCE


@pytest.mark.parametrize("name", NAMES)
def test_text_to_latent_with_and_without_a_lora(flow, flow_models, name):
    files = {f"diffusion_models/{name}": "lora_unet_"}
    files |= {f"text_encoders/{file}": prefix for file, prefix in TEXT_LORAS.get(name, {}).items()}
    tensors, changes = {}, {}
    for file, prefix in files.items():
        shapes = {key: value.shape for key, value in load_file(flow_models / f"{file}.safetensors").items()}
        own, changes[file.rpartition("/")[2]] = flow_standins.lora(shapes, prefix)
        tensors |= own
    standins.write(tensors, flow_models / f"loras/{name}.safetensors")
    plain, patched = latent(flow, ours(name)), latent(flow, ours(name, "lora", **with_lora(name)))
    assert agree(plain, theirs(flow_pipelines.pipeline(flow_models, name), name))
    assert agree(patched, theirs(flow_pipelines.pipeline(flow_models, name, changes), name))
    assert relative_error(patched, plain) > 100 * TOLERANCE


@pytest.mark.parametrize("name", ["sd35", "dev", "klein", "z"])
def test_a_sharded_diffusers_folder_with_a_lora_under_its_names(flow, flow_models, name):
    pipeline = flow_pipelines.pipeline(flow_models, name)
    pipeline.save_pretrained(flow_models / "diffusers" / name, max_shard_size="8MB")
    assert len(list((flow_models / "diffusers" / name / "transformer").glob("*.safetensors"))) > 1
    weights = pipeline.transformer.state_dict()
    tensors, changes = flow_standins.lora(
        {k: v.shape for k, v in weights.items()}, "transformer.", ("lora_A", "lora_B")
    )
    standins.write(tensors, flow_models / f"loras/peft-{name}.safetensors")
    for key, change in changes.items():
        weights[key] += 0.5 * torch.tensor(change)
    expected, nodes = theirs(pipeline, name), with_lora(f"peft-{name}", 0.5)
    assert agree(latent(flow, ours(name, "lora", **nodes)), expected)
    nodes["lora"][1]["clip"] = ["unet", 1]
    assert agree(
        latent(flow, ours(name, "lora", **nodes, unet=("CheckpointLoaderSimple", {"ckpt_name": name}))), expected
    )


def test_each_of_sd3s_encoders_has_its_own_prompts(flow, flow_models):
    texts = {"positive": ("a red fox in the snow", "blue bird", "a painting"), "negative": (NEGATIVE, "snow", "red")}
    nodes = {
        key: ("CLIPTextEncodeSD3", {"clip": ["clip", 0], "clip_l": first, "clip_g": second, "t5xxl": third})
        for key, (first, second, third) in texts.items()
    }
    prompts = {
        f"{sign}prompt_{n}": texts[key][n - 1]
        for key, sign in (("positive", ""), ("negative", "negative_"))
        for n in (2, 3)
    }
    assert agree(
        latent(flow, ours("sd35", **nodes)), theirs(flow_pipelines.pipeline(flow_models, "sd35"), "sd35", **prompts)
    )


def test_sd3_with_a_controlnet(flow, flow_models):
    config = flow_pipelines.pipeline(flow_models, "sd3").transformer.config
    net = diffusers.SD3ControlNetModel.from_config({**config, "num_layers": 1}).eval()
    tensors = flow_standins.filled({key: tuple(value.shape) for key, value in net.state_dict().items()})
    net.load_state_dict({key: torch.tensor(value) for key, value in tensors.items()})
    standins.write(tensors, flow_models / "controlnet/instantx.safetensors")
    inputs = {"positive": ["positive", 0], "negative": ["negative", 0], "image": ["picture", 0], "vae": ["vae", 0]}
    workflow = ours(
        "sd3",
        net=("ControlNetLoader", {"control_net_name": "instantx.safetensors"}),
        apply=("ControlNetApplyAdvanced", inputs | {"control_net": ["net", 0], "strength": 0.7}),
        sampler={"positive": ["apply", 0], "negative": ["apply", 1]},
    )
    pipeline = flow_pipelines.pipeline(flow_models, "sd3", kind="StableDiffusion3ControlNetPipeline", controlnet=net)
    options = {"control_image": picture_of(flow).convert("RGB"), "controlnet_conditioning_scale": 0.7}
    assert agree(latent(flow, workflow), theirs(pipeline, "sd3", **options))


def test_flux_canny(flow, flow_models):
    inputs = {"positive": ["positive", 0], "negative": ["negative", 0], "pixels": ["picture", 0], "vae": ["vae", 0]}
    sampler = {"positive": ["shown", 0], "latent_image": ["shown", 2]}
    got = latent(flow, ours("canny", shown=("InstructPixToPixConditioning", inputs), sampler=sampler))
    pipeline = flow_pipelines.pipeline(flow_models, "canny", kind="FluxControlPipeline")
    assert agree(got, theirs(pipeline, "canny", control_image=picture_of(flow).convert("RGB")))


def test_flux_fill(flow, flow_models):
    inputs = {"positive": ["positive", 0], "negative": ["negative", 0], "pixels": ["picture", 0], "vae": ["vae", 0]}
    shown = ("InpaintModelConditioning", inputs | {"mask": ["picture", 1], "noise_mask": False})
    got = latent(flow, ours("fill", shown=shown, sampler={"positive": ["shown", 0], "latent_image": ["shown", 2]}))
    picture, mask = picture_of(flow).convert("RGB"), picture_of(flow).getchannel("A").point(lambda alpha: 255 - alpha)
    pipeline = flow_pipelines.pipeline(flow_models, "fill", kind="FluxFillPipeline")
    assert agree(got, theirs(pipeline, "fill", image=picture, mask_image=mask))


def test_flux_kontext(flow, flow_models):
    shown = ("ReferenceLatent", {"conditioning": ["positive", 0], "latent": ["encoded", 0]})
    got = latent(flow, ours("dev", shown=shown, sampler={"positive": ["shown", 0]}))
    pipeline = flow_pipelines.pipeline(flow_models, "dev", kind="FluxKontextPipeline")
    options = {"image": picture_of(flow).convert("RGB"), "max_area": WIDTH * HEIGHT, "_auto_resize": False}
    assert agree(got, theirs(pipeline, "dev", **options))


def test_klein_edits_with_two_pictures(flow, flow_models):
    other = picture_of(flow).convert("RGB").crop((8, 0, 72, 64))
    other.save(flow.settings.data / "input" / "other.png")
    nodes = {"other": ("LoadImage", {"image": "other.png"})}
    nodes["second"] = ("VAEEncode", {"pixels": ["other", 0], "vae": ["vae", 0]})
    for side in ("positive", "negative"):
        nodes[f"{side}1"] = ("ReferenceLatent", {"conditioning": [side, 0], "latent": ["encoded", 0]})
        nodes[f"{side}2"] = ("ReferenceLatent", {"conditioning": [f"{side}1", 0], "latent": ["second", 0]})
    got = latent(flow, ours("klein", **nodes, sampler={"positive": ["positive2", 0], "negative": ["negative2", 0]}))
    pipeline = flow_pipelines.pipeline(flow_models, "klein")
    assert agree(got, theirs(pipeline, "klein", image=[picture_of(flow).convert("RGB"), other]))


def test_kleins_vae_decodes_under_its_makers_names(flow, flow_models):
    tensors = load_file(flow_models / "vae/ae2.safetensors")
    homes = {"quant_conv": "encoder.", "post_quant_conv": "decoder."}
    moved = {homes.get(key.split(".")[0], "") + key: value for key, value in tensors.items()}
    standins.write(moved, flow_models / "vae/makers.safetensors")
    decoded = ("VAEDecode", {"samples": ["encoded", 0], "vae": ["vae", 0]})
    save = ("SaveImage", {"images": ["decoded", 0]})
    (got,) = flow.run(graph("klein", vae={"vae_name": "makers.safetensors"}, decoded=decoded, save=save))
    vae = flow_pipelines.vae({key: torch.tensor(value).float() for key, value in tensors.items()})
    pixels = torch.tensor(np.asarray(picture_of(flow))[None, ..., :3]).permute(0, 3, 1, 2) / 127.5 - 1
    expected = vae(pixels).sample.detach().clamp(-1, 1)[0].permute(1, 2, 0) * 127.5 + 127.5
    assert np.abs(np.asarray(got) - expected.numpy()).max() < 0.6
