"""Families, templates, ControlNets and merging, on tiny models."""

import json
from dataclasses import replace

import numpy as np
import pytest
import standins
import torch
from diffusers import T2IAdapter
from diffusers.loaders import single_file_utils
from documents import template, with_nodes
from helpers import SMALL, TXT2IMG, picture, relative_error
from PIL import Image
from safetensors.numpy import load_file
from safetensors.torch import save_file

from latentloom import LatentloomError, Session
from latentloom.diffusion import checkpoint, control_files, key_names, networks, vae
from latentloom.diffusion.layouts import layout_of
from latentloom.diffusion.values import WeightsFile

FAMILIES = {
    "tiny": "SD 1.x",
    "inpaint": "SD 1.x",
    "edit": "SD 1.x",
    "sd2": "SD 2.x",
    "xl": "SDXL",
    "refiner": "SDXL refiner",
}


@pytest.fixture
def photo(tmp_path):
    """Of a size that 8 does not divide, with a transparent hole."""
    pixels = np.random.default_rng(0).integers(0, 256, (45, 70, 4), np.uint8)
    pixels[..., 3] = 255
    pixels[10:45, 20:70, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_recognised_and_follows_its_prompt(studio, toolbox, name):
    assert checkpoint.describe(toolbox / "checkpoints" / f"{name}.safetensors")[0].family == FAMILIES[name]
    first, second = (picture(studio, checkpoint=f"{name}.safetensors", prompt=words) for words in ("a (fox)", "a cat"))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("name", ["tiny", "xl", "sd2"])
def test_key_names_are_those_of_diffusers_converter(toolbox, name):
    model, _, coder = checkpoint.describe(path := toolbox / "checkpoints" / f"{name}.safetensors")
    stored = {key: torch.tensor(value) for key, value in load_file(path).items()}
    converters = single_file_utils.convert_ldm_unet_checkpoint, single_file_utils.convert_ldm_vae_checkpoint
    for network, convert in zip((model.network, coder.network), converters, strict=True):
        theirs, ours = convert(stored, json.loads(network.config)), networks.load(network).state_dict()
        assert ours.keys() == theirs.keys()
        assert all(torch.equal(ours[key].flatten(), theirs[key].flatten()) for key in ours)


@pytest.mark.parametrize(
    ("name", "more", "prediction", "is_zero_snr"),
    [
        ("xl", {}, "eps", False),
        ("xl", {"v_pred": np.zeros(0), "ztsnr": np.zeros(0)}, "v", True),
        ("sd2", {}, "eps", False),
        (
            "sd2",
            {"model.diffusion_model.output_blocks.11.1.transformer_blocks.0.norm1.bias": np.arange(32) / 32},
            "v",
            False,
        ),
    ],
)
def test_what_a_model_predicts_is_read_from_its_file(toolbox, tmp_path, name, more, prediction, is_zero_snr):
    path = standins.write(
        load_file(toolbox / "checkpoints" / f"{name}.safetensors") | more, tmp_path / "marked.safetensors"
    )
    training = checkpoint.describe(path)[0].training
    assert (training.prediction, training.zero_terminal_snr) == (prediction, is_zero_snr)


def test_a_prompt_for_another_family_is_refused(studio):
    workflow = with_nodes(
        template("txt2img"),
        xl=("CheckpointLoader", {"ckpt_name": "xl.safetensors"}),
        positive=("", {"clip": ("xl", "clip")}),
    )
    with pytest.raises(LatentloomError, match=r"from an SDXL text encoder.*tiny\.safetensors \(SD 1\.x\)"):
        studio.run(workflow, **SMALL)


@pytest.mark.parametrize("name", ["tiny", "inpaint"])
def test_inpainting_changes_only_the_masked_pixels(studio, photo, name):
    (result,) = studio.run(template("inpaint"), image=photo, checkpoint=f"{name}.safetensors", steps=2)
    original = np.asarray(Image.open(photo))
    assert np.array_equal((np.asarray(result) != original[..., :3]).any(-1), original[..., 3] == 0)


def test_the_other_templates_run(studio, photo):
    (wide,) = studio.run(template("outpaint"), image=photo, checkpoint="inpaint.safetensors", steps=2, left=8, right=16)
    assert wide.size == (94, 45)
    assert np.array_equal(np.asarray(wide)[:, 8:78], np.asarray(Image.open(photo))[..., :3])
    assert studio.run(template("hires"), **SMALL)[0].size == (96, 96)
    assert studio.run(template("sdxl"), **SMALL | {"checkpoint": "xl.safetensors"})[0].size == (64, 64)


def steered(studio, photo, net="control.safetensors", **inputs):
    return np.asarray(studio.run(template("controlnet"), **SMALL | inputs, image=photo, controlnet=net)[0])


def test_a_controlnet_steers_by_its_strength_under_either_naming(studio, toolbox, photo, tmp_path):
    assert np.array_equal(steered(studio, photo, strength=0), picture(studio))
    assert not np.array_equal(steered(studio, photo), picture(studio))
    network = control_files.describe(WeightsFile.at(toolbox / "controlnet" / "control.safetensors")).network
    save_file(networks.load(network).state_dict(), tmp_path / "diffusers.safetensors")
    assert np.array_equal(steered(studio, photo, tmp_path / "diffusers.safetensors"), steered(studio, photo))
    with pytest.raises(LatentloomError, match=r"control\.safetensors is a ControlNet for SD 1\.x, but .* SDXL"):
        steered(studio, photo, checkpoint="xl.safetensors")


def test_controls_from_the_disk_cache_give_the_same_bits(studio, photo, monkeypatch):
    monkeypatch.setattr("latentloom.engine.cache.SECONDS_PER_ENTRY", -1)
    workflow = with_nodes(template("controlnet"), keep=("SaveLatent", {"samples": ("sampler", 0)}))
    inputs = SMALL | {"image": photo, "controlnet": "control.safetensors"}
    studio.run(workflow, **inputs, seed=1)
    for data in (studio.settings.data, photo.parent / "fresh"):
        Session(replace(studio.settings, data=data)).run(workflow, **inputs, seed=2)
    _, hit, miss = (load_file(path)["latent_tensor"] for path in sorted(studio.settings.output.glob("latents/*")))
    assert np.array_equal(hit, miss)


def test_a_difference_controlnet_is_added_to_its_model(studio, tiny_weights, photo, tmp_path):
    whole = {key.removeprefix("control_model."): value for key, value in standins.tiny("controlnet").items()}
    bases = {key: tiny_weights.get(f"model.diffusion_model.{key}", 0) for key in whole}
    differences = {f"control_model.{key}": value.astype(np.float32) - bases[key] for key, value in whole.items()}
    path = standins.write(differences | {"difference": np.ones(1)}, tmp_path / "difference.safetensors")
    with pytest.raises(LatentloomError, match="DiffControlNetLoader"):
        steered(studio, photo, path)
    workflow = with_nodes(template("controlnet"), controlnet=("", {"model": ("checkpoint", "model")}))
    workflow["nodes"]["controlnet"]["type"] = "DiffControlNetLoader"
    assert relative_error(studio.run(workflow, **SMALL, image=photo, controlnet=path)[0], steered(studio, photo)) < 1e-3


@pytest.mark.parametrize(
    ("kind", "channels", "factor", "model"),
    [
        ("full_adapter", [32, 64, 128, 128], 8, "tiny"),
        ("light_adapter", [32, 64, 128], 8, "tiny"),
        ("full_adapter_xl", [32, 64, 128, 128], 16, "xl"),
    ],
)
def test_a_t2i_adapter_steers_under_either_naming(studio, photo, tmp_path, kind, channels, factor, model):
    weights = T2IAdapter(1, channels, 2, factor, kind).state_dict()
    names = key_names.tencent_adapter_names(weights, kind == "light_adapter")
    save_file(weights, tmp_path / "diffusers.safetensors")
    torch.save({names[key]: value for key, value in weights.items()}, tmp_path / "tencent.pth")
    inputs = {"checkpoint": f"{model}.safetensors", "width": 72, "height": 56}
    first, second = (
        steered(studio, photo, tmp_path / name, **inputs) for name in ("diffusers.safetensors", "tencent.pth")
    )
    assert np.array_equal(first, second)
    assert not np.array_equal(first, picture(studio, **inputs))


@pytest.mark.parametrize("naming", ["ldm", "diffusers"])
def test_a_separate_vae_decodes_as_the_checkpoints_does(studio, toolbox, tmp_path, naming):
    network = checkpoint.describe(toolbox / "checkpoints" / "tiny.safetensors")[2].network
    tensors = (
        standins.tiny("vae")
        if naming == "ldm"
        else {k: v.numpy() for k, v in networks.load(network).state_dict().items()}
    )
    workflow = with_nodes(template("txt2img"), vae=("VAELoader", {}), decode=("", {"vae": ("vae", 0)}))
    (image,) = studio.run(workflow, **SMALL | {"vae.vae_name": standins.write(tensors, tmp_path / "vae.safetensors")})
    assert np.array_equal(image, picture(studio))


def test_the_vae_tiles_by_itself_when_memory_is_short(studio, monkeypatch):
    monkeypatch.setattr(vae, "NUMBERS_PER_PIXEL", 10**12)
    events = []
    studio.execute(studio.validate(TXT2IMG, SMALL | {"width": 136, "height": 72}), events.append)
    assert [event.total for event in events if getattr(event, "total", 0) and event.node == "decode"] == [6] * 6


@pytest.mark.parametrize("name", ["tiny", "xl", "sd2", "refiner"])
def test_a_saved_checkpoint_holds_the_weights_that_were_loaded(studio, toolbox, name):
    parts = {part: ("checkpoint", part) for part in ("model", "clip", "vae")}
    workflow = with_nodes(
        {"latentloom": 1, "nodes": {}},
        checkpoint=("CheckpointLoader", {"ckpt_name": f"{name}.safetensors"}),
        keep=("CheckpointSave", parts),
    )
    studio.run(workflow)
    (path,) = studio.settings.output.glob("checkpoints/*")
    saved, original = load_file(path), load_file(toolbox / "checkpoints" / f"{name}.safetensors")
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    assert all(
        "logit_scale" in key or "text_projection" in key or "position_ids" in key
        for key in original.keys() - saved.keys()
    )
    assert all(np.array_equal(value, original[key]) for key, value in saved.items())


def test_merges_mix_each_block_by_its_ratio(studio, toolbox):
    pair = {"model1": ("a", "model"), "model2": ("b", "model")}
    workflow = with_nodes(
        {"latentloom": 1, "nodes": {}},
        a=("CheckpointLoader", {"ckpt_name": "inpaint.safetensors"}),
        b=("CheckpointLoader", {"ckpt_name": "other.safetensors"}),
        mix=("ModelMergeBlocks", pair | {"input": 0.25, "middle": 0, "out": 1}),
        text=("CLIPMergeSubtract", {"clip1": ("a", "clip"), "clip2": ("b", "clip"), "multiplier": 2}),
        keep=("CheckpointSave", {"model": ("mix", 0), "clip": ("text", 0), "vae": ("a", "vae")}),
    )
    studio.run(workflow)
    (saved,) = map(load_file, studio.settings.output.glob("checkpoints/*"))
    a, b = (load_file(toolbox / "checkpoints" / f"{name}.safetensors") for name in ("inpaint", "other"))
    shares = {
        "model.input_blocks.1": (0.25, 0.75),
        "time_embed": (0.25, 0.75),
        "middle_block": (0, 1),
        "output_blocks": (1, 0),
        "final_layer_norm": (2, -2),
    }
    for part, (own, theirs) in shares.items():
        key = next(key for key in saved if part in key)
        assert relative_error(saved[key], own * a[key].astype(float) + theirs * b[key]) < 1e-3
    assert np.array_equal(saved[standins.FIRST_LAYER][:, 4:], a[standins.FIRST_LAYER][:, 4:])
    with pytest.raises(LatentloomError, match=r"\(SD 1\.x\) cannot be merged with xl\.safetensors \(SDXL\)"):
        studio.run(workflow, **{"b.ckpt_name": "xl.safetensors"})


def test_sdxl_blocks_are_set_by_their_dotted_names(studio, toolbox):
    model = checkpoint.describe(toolbox / "checkpoints" / "xl.safetensors")[0]
    pair = {"model1": ("checkpoint", "model"), "model2": ("checkpoint", "model")}
    workflow = with_nodes(template("txt2img"), mix=("ModelMergeSDXL", pair), sampler=("", {"model": ("mix", 0)}))
    step = studio.validate(workflow, SMALL | {"mix.input_blocks.4": 0.5}).steps["mix"]
    (merge,) = step.type.function(model, model, **step.literals).network.patches
    names = layout_of(model.network).ldm_names.values()
    halved = {name for name in names if next(own for prefix, own, _ in merge.shares if name.startswith(prefix)) == 0.5}
    assert halved == {name for name in names if name.startswith("input_blocks.4.")}


@pytest.mark.parametrize(("name", "batch_size"), [("tiny", 1), ("tiny", 3), ("sd2", 2), ("xl", 1), ("inpaint", 1)])
def test_shared_work_changes_no_result(studio, monkeypatch, name, batch_size):
    from latentloom.diffusion import unet_pass

    def painted():
        studio.executor.cache.memory.clear()
        studio.executor.cache.disk.clear()
        inputs = {"checkpoint": f"{name}.safetensors", "width": 64, "height": 64, "steps": 3, "batch_size": batch_size}
        return np.stack(studio.run(template("txt2img"), **inputs)).astype(int)

    shared = painted()
    monkeypatch.setattr(unet_pass, "SHARE_OF_MEMORY", 0)
    monkeypatch.setattr(unet_pass, "_copies", lambda rows: 1)
    assert np.abs(shared - painted()).max() <= 1
