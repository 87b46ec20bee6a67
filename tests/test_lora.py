import json
from dataclasses import replace

import numpy as np
import pytest
import standins
import torch
from helpers import ROOT, SMALL, picture, relative_error
from safetensors.torch import save_file

from latentloom import Cancelled, LatentloomError, Session
from latentloom.diffusion import checkpoint, networks, patching
from latentloom.diffusion.values import Clip, WeightsFile
from latentloom.engine.events import NodeFinished, Progress

LORA = ROOT / "workflows" / "lora.json"
LINEAR, CONV = "mid_block.attentions.0.transformer_blocks.0.attn2.to_k", "down_blocks.1.resnets.0.conv1"


def painted(session, lora="lora.safetensors", **inputs):
    return np.asarray(session.run(LORA, **SMALL | inputs, lora=lora)[0])


@pytest.fixture
def patched(toolbox, tmp_path):
    """A layer's weight before and after a file of these tensors is applied at half strength."""

    def apply(layer, tensors):
        save_file({key: value.contiguous() for key, value in tensors.items()}, tmp_path / "patch.safetensors")
        model, clip, _ = checkpoint.describe(toolbox / "checkpoints" / "tiny.safetensors")
        changed, _ = patching.with_lora(model, clip, WeightsFile.at(tmp_path / "patch.safetensors"), 0.5, 1)
        with networks.weights_of(model.network) as before, networks.weights_of(changed.network) as after:
            return before(f"{layer}.weight").float(), after(f"{layer}.weight")

    torch.manual_seed(0)
    return apply


@pytest.mark.parametrize(
    ("key", "up", "down"),
    [
        (f"lora_unet_{LINEAR.replace('.', '_')}.lora_%s.weight", "up", "down"),
        ("lora_unet_middle_block_1_transformer_blocks_0_attn2_to_k.lora_%s.weight", "up", "down"),
        ("diffusion_model.middle_block.1.transformer_blocks.0.attn2.to_k.lora_%s.weight", "B", "A"),
        (f"unet.{LINEAR}.lora_%s.weight", "B", "A"),
        (f"base_model.model.{LINEAR}.lora_%s.default.weight", "B", "A"),
        (f"unet.{LINEAR}.lora.%s.weight", "up", "down"),
        (f"{LINEAR.replace('.to_k', '.processor.to_k')}_lora.%s.weight", "up", "down"),
    ],
)
def test_every_trainers_key_names(patched, key, up, down):
    a, b = torch.randn(128, 4), torch.randn(4, 64)
    before, after = patched(LINEAR, {key % up: a, key % down: b})
    assert relative_error(after, before + 0.5 * a @ b) < 1e-6


def test_a_lora_that_comfyui_extracted_reaches_the_text_encoder(toolbox, tmp_path):
    layer, up, down = "encoder.layers.0.self_attn.q_proj", torch.randn(64, 4), torch.randn(4, 64)
    stem = f"text_encoders.clip_l.transformer.text_model.{layer}"
    save_file({f"{stem}.lora_up.weight": up, f"{stem}.lora_down.weight": down}, path := tmp_path / "a.safetensors")
    model, clip, _ = checkpoint.describe(toolbox / "checkpoints" / "tiny.safetensors")
    _, changed = patching.with_lora(model, clip, WeightsFile.at(path), 1, 1)
    with networks.weights_of(clip.networks[0]) as before, networks.weights_of(changed.networks[0]) as after:
        assert relative_error(after(f"{layer}.weight"), before(f"{layer}.weight") + up @ down) < 1e-6


@pytest.mark.parametrize(("theirs", "ours", "rows"), [("qkv_lora1", "to_v", 768), ("proj_lora2", "to_add_out", 256)])
def test_xlabs_key_names(flow_models, tmp_path, theirs, ours, rows):
    stem, name = f"double_blocks.1.processor.{theirs}", f"transformer_blocks.1.attn.{ours}.weight"
    up, down = torch.randn(rows, 4), torch.randn(4, 256)
    save_file({f"{stem}.up.weight": up, f"{stem}.down.weight": down}, path := tmp_path / "a.safetensors")
    model = checkpoint.describe_denoiser(flow_models / "diffusion_models/dev.safetensors")
    changed, _ = patching.with_lora(model, Clip(model.family, ()), WeightsFile.at(path), 1, 0)
    with networks.weights_of(model.network) as before, networks.weights_of(changed.network) as after:
        assert relative_error(after(name), before(name) + up[-256:] @ down) < 1e-6


def test_every_kind_of_patch_is_its_formula(patched):
    up, down, mid, small = torch.randn(64, 4), torch.randn(4, 32), torch.randn(4, 4, 3, 3), torch.randn(8, 4)
    wide, x = torch.randn(4, 32 * 9), torch.randn(1, 32, 5, 5)
    conv, shape = torch.nn.functional.conv2d, (64, 32, 3, 3)
    tucker = conv(conv(conv(x, down[..., None, None]), mid), up[..., None, None])
    kron = torch.einsum("ab,cdhw->acbdhw", small, (up[:8] @ wide[:, :72]).view(8, 8, 3, 3)).reshape(shape)
    kinds = [
        (
            {"lora_up.weight": up[..., None, None], "lora_down.weight": wide.view(4, 32, 3, 3)},
            conv(x, (up @ wide).view(shape)),
        ),
        ({"lora_up.weight": up, "lora_mid.weight": mid, "lora_down.weight": down}, tucker),
        (
            {"hada_w1_a": up, "hada_w1_b": wide, "hada_w2_a": up + 1, "hada_w2_b": -wide},
            conv(x, (up @ wide * ((up + 1) @ -wide)).view(shape)),
        ),
        ({"lokr_w1": small, "lokr_w2_a": up[:8], "lokr_w2_b": wide[:, :72]}, conv(x, kron)),
    ]
    for parts, effect in kinds:
        before, after = patched(
            CONV, {f"unet.{CONV}.{key}": value for key, value in (parts | {"alpha": torch.tensor(2.0)}).items()}
        )
        assert relative_error(conv(x, after - before), effect * 0.5 * 2 / 4) < 1e-4


@pytest.mark.parametrize(("part", "shape", "axis"), [("lora_magnitude_vector", (128,), 1), ("dora_scale", (1, 64), 0)])
def test_dora_sets_the_length_of_rows_or_columns(patched, part, shape, axis):
    lengths, parts = torch.rand(shape) + 1, {"lora_B.weight": torch.randn(128, 4), "lora_A.weight": torch.randn(4, 64)}
    before, after = patched(LINEAR, {f"unet.{LINEAR}.{key}": value for key, value in (parts | {part: lengths}).items()})
    assert relative_error((2 * after - before).norm(dim=axis), lengths.flatten()) < 1e-5


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_switching_leaves_no_trace_even_after_a_cancel(studio, tmp_path, precision):
    settings = replace(studio.settings, memory_cache=0, disk_cache=0, precision=precision)
    session, events = Session(settings), []
    base, first = picture(session), painted(session)
    assert not np.array_equal(first, base)
    assert np.array_equal(painted(session, "other.safetensors"), painted(Session(settings), "other.safetensors"))
    with pytest.raises(Cancelled):
        program = session.validate(LORA, SMALL | {"lora": "lora.safetensors"})
        session.execute(program, events.append, lambda: isinstance(events[-1], Progress))
    assert np.array_equal(picture(session), base)
    assert np.array_equal(painted(session), first)
    assert np.array_equal(painted(session, strength=0), base)


def test_a_new_model_strength_leaves_the_prompts_cached(studio):
    painted(studio)
    program = studio.validate(LORA, SMALL | {"lora": "lora.safetensors", "lora.strength_model": 0.5})
    events = []
    studio.execute(program, events.append)
    ran = {event.node for event in events if isinstance(event, NodeFinished)}
    assert "sampler" in ran
    assert not ran & {"positive", "negative"}


def test_a_lora_of_another_family_is_refused_before_anything_slow(studio, tmp_path):
    layer, events = "lora_unet_input_blocks_4_1_transformer_blocks_0_attn2_to_k", []
    tensors = {f"{layer}.lora_down.weight": np.ones((4, 2048)), f"{layer}.lora_up.weight": np.ones((640, 4))}
    workflow = json.loads(LORA.read_bytes())
    workflow["nodes"] = {
        "first": {"type": "PreviewImage", "inputs": {"images": {"from": "blank"}}},
        "blank": {"type": "EmptyImage"},
    } | workflow["nodes"]
    program = studio.validate(workflow, SMALL | {"lora": standins.write(tensors, tmp_path / "xl.safetensors")})
    with pytest.raises(LatentloomError, match=r"xl\.safetensors is a LoRA for SDXL.*tiny\.safetensors \(SD 1\.x\)"):
        studio.execute(program, events.append)
    assert [event.node for event in events if isinstance(event, NodeFinished)] == ["checkpoint"]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"lora_unet_nowhere.lora_up.weight": np.ones(1)}, "1 of its .* do not fit"),
        ({"a.oft_blocks": np.ones(1)}, "a.oft_blocks"),
    ],
)
def test_no_weight_of_a_lora_is_passed_over(studio, tmp_path, more, words):
    with pytest.raises(LatentloomError, match=words):
        painted(studio, standins.write(standins.tiny("lora") | more, tmp_path / "odd.safetensors"))


def test_a_convolution_in_a_channels_last_pickle_is_patched(toolbox, tiny_weights, tmp_path):
    tensors = {key: torch.tensor(value) for key, value in tiny_weights.items()}
    turned = {key: one.to(memory_format=torch.channels_last) for key, one in tensors.items() if one.ndim == 4}
    torch.save(tensors | turned, tmp_path / "turned.ckpt")
    model, clip, _ = checkpoint.describe(tmp_path / "turned.ckpt")
    with networks.weights_of(model.network) as weight:
        before = weight(f"{CONV}.weight").float()
    factors = {"up": torch.ones(len(before), 1, 1, 1), "down": torch.ones(1, *before.shape[1:])}
    save_file({f"{CONV}.lora_{part}.weight": one for part, one in factors.items()}, path := tmp_path / "a.safetensors")
    with networks.weights_of(patching.with_lora(model, clip, WeightsFile.at(path), 1, 1)[0].network) as weight:
        assert torch.allclose(weight(f"{CONV}.weight"), before + 1)
