"""The kinds of file that flow models come in, and models that are larger than their room."""

import json
import os
import shutil

import flow_standins
import gguf
import huggingface_hub
import numpy as np
import pytest
import standins
import torch
from flow_graphs import encoders, graph, latent, with_lora
from flow_standins import in_fp8, under
from helpers import relative_error
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from latentloom import LatentloomError, Session
from latentloom.diffusion import checkpoint, networks, patching, streaming, text_files, tuning, vae
from latentloom.diffusion.compact import StreamedLinear
from latentloom.diffusion.device import choose
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.key_names import sources_for
from latentloom.diffusion.latent_space import area
from latentloom.diffusion.residency import Residency
from latentloom.diffusion.stored import Stored, taken
from latentloom.diffusion.values import Clip, Latent, WeightsFile
from latentloom.nodes.hub import _diffusers_files

Type = gguf.GGMLQuantizationType
CPU = choose("cpu", "fp32")


@pytest.fixture
def files(flow_models):
    class Files:
        def __getitem__(self, name):
            return load_file(flow_models / f"{name}.safetensors")

        def __setitem__(self, name, tensors):
            (path := flow_models / f"{name}.safetensors").parent.mkdir(exist_ok=True)
            save_file({key: torch.as_tensor(value).contiguous() for key, value in tensors.items()}, path)

    return Files()


def on(name, file, **more):
    return graph(name, steps=1, unet={"unet_name": file if "." in file else f"{file}.safetensors"} | more)


def write_gguf(path, architecture, tensors, kind, rename=str):
    """Gives the values that the file stands for, by the library's own reading."""
    writer, values = gguf.GGUFWriter(path, architecture), {}
    for key, tensor in tensors.items():
        own = kind if tensor.ndim == 2 and tensor.shape[1] % 32 == 0 else Type.F32
        writer.add_tensor(rename(key), data := gguf.quantize(tensor.float().numpy(), own), raw_dtype=own)
        values[key] = gguf.dequantize(data, own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return values


@pytest.mark.parametrize("name", ["sd35", "schnell", "z"])
def test_a_checkpoint_gives_what_its_parts_give(flow, files, name):
    texts = {"sd35": {"clip_l": "clip_l", "clip_g": "clip_g", "t5xxl": "t5"}, "z": {"qwen3_4b": "qwen"}}
    tensors = under("model.diffusion_model.", files[f"diffusion_models/{name}"]) | under("vae.", files["vae/ae"])
    for role, file in texts.get(name, {"clip_l": "clip_l", "t5xxl": "t5"}).items():
        tensors |= under(f"text_encoders.{role}.transformer.", files[f"text_encoders/{file}"])
    files[f"checkpoints/{name}"] = tensors
    common = {"steps": 1, "sampler": {"latent_image": ["encoded", 0], "denoise": 0.5}}
    whole = {"unet": ("CheckpointLoaderSimple", {"ckpt_name": f"{name}.safetensors"}), "encoded": {"vae": ["unet", 2]}}
    whole |= {side: {"clip": ["unet", 1]} for side in ("positive", "negative")}
    assert np.array_equal(latent(flow, graph(name, **common, **whole)), latent(flow, graph(name, **common)))


@pytest.mark.parametrize(("name", "scale"), [("schnell", None), ("sd35", "scale_weight"), ("klein", "weight_scale")])
def test_fp8_gives_what_its_values_give(flow, files, name, scale):
    files["diffusion_models/narrow"] = narrow = in_fp8(files[f"diffusion_models/{name}"], scale)
    files["diffusion_models/wide"] = {
        key: narrow[key].float() * narrow.get(key.removesuffix("weight") + str(scale), 1)
        for key in files[f"diffusion_models/{name}"]
    }
    assert relative_error(latent(flow, on(name, "narrow")), latent(flow, on(name, "wide"))) < 1e-5


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
@pytest.mark.parametrize("name", ["sd35", "klein"])
def test_the_layers_of_a_bfloat16_cpu_give_in_float32_what_plain_ones_give(
    flow, flow_models, tmp_path, monkeypatch, name
):
    expected = latent(flow, on(name, name))
    monkeypatch.setattr(tuning, "_packs", lambda target, dtype: True)
    monkeypatch.setattr(networks, "compact_layers", lambda network, dtype: [])
    packing = Session(models=flow_models, data=tmp_path / "packing", device="cpu", precision="fp32")
    assert 0 < relative_error(latent(packing, on(name, name)), expected) < 1e-4


def test_weight_dtype_keeps_a_byte_for_each_number(flow):
    assert 1e-3 < relative_error(*(latent(flow, on("z", "z", weight_dtype=t)) for t in ("fp8_e5m2", "default"))) < 0.3
    loader, path = flow.registry["UNETLoader"].function, flow.settings.models / "diffusion_models/z.safetensors"
    (residency := Residency(CPU)).module(loader(path, "fp8_e4m3fn").network)
    assert residency.used < 0.52 * path.stat().st_size


@pytest.mark.parametrize(("name", "kind"), [("schnell", Type.Q8_0), ("z", Type.Q4_1), ("klein", Type.BF16)])
def test_gguf_gives_what_its_values_give_with_a_lora_beside_it(flow, flow_models, files, name, kind):
    tensors, path = files[f"diffusion_models/{name}"], flow_models / "diffusion_models" / f"{name}.gguf"
    files["loras/beside"], changes = flow_standins.lora({key: value.shape for key, value in tensors.items()})
    values = write_gguf(path, "flux", tensors, kind)
    files["diffusion_models/wide"] = {key: value + changes.get(key, 0) for key, value in values.items()}
    nodes = with_lora("beside") | {"unet": ("UnetLoaderGGUF", {"unet_name": path.name})}
    got = latent(flow, graph(name, steps=1, **nodes, sampler={"model": ["lora", 0]}))
    assert relative_error(got, latent(flow, on(name, "wide"))) < 1e-5


@pytest.mark.parametrize("kind", [Type.Q2_K, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.Q5_0, Type.IQ2_XXS])
def test_blocks_are_read_as_the_gguf_library_reads_them(kind):
    data = np.random.default_rng(0).integers(0, 60, (4, 2 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    got = Stored(torch.tensor(data), coding=int(kind)).part(((1, 3),)).value()
    assert relative_error(got, gguf.dequantize(data, kind)[1:3]) < 1e-6


@pytest.mark.parametrize(("name", "file", "architecture"), [("sd3", "t5", "T5ENCODER"), ("z", "qwen", "QWEN3")])
def test_a_text_encoder_under_llama_cpps_names(flow, flow_models, files, name, file, architecture):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture], 28)
    path, kind = flow_models / "text_encoders" / f"{file}.gguf", "sd3" if name == "sd3" else "lumina2"
    files["text_encoders/wide"] = write_gguf(
        path, architecture.lower(), files[f"text_encoders/{file}"], Type.Q8_0, lambda k: names.get_name(k, [".weight"])
    )
    got, expected = (latent(flow, graph(name, steps=1, clip=encoders(kind, one))) for one in (path.name, "wide"))
    assert relative_error(got, expected) < 1e-5


def test_lycoris_on_stacked_and_swapped_layers(flow, files):
    """The original layers, patched here by the papers' formulas, give what the patched parts of them give."""
    tensors, patch = {key: value.float() for key, value in files["diffusion_models/schnell"].items()}, {}
    for layer in ("single_blocks.0.linear1", "double_blocks.1.img_attn.qkv", "final_layer.adaLN_modulation.1"):
        rows, columns = tensors[f"{layer}.weight"].shape
        shapes = {"lokr_w1": (4, 4), "lokr_w2": (rows // 4, columns // 4), "diff_b": (rows,)}
        parts = {part: torch.tensor(value).float() for part, value in flow_standins.filled(shapes, layer).items()}
        tensors[f"{layer}.weight"] += torch.kron(parts["lokr_w1"], parts["lokr_w2"])
        tensors[f"{layer}.bias"] += parts["diff_b"]
        patch |= under(f"diffusion_model.{layer}.", parts)
    files["loras/lokr"], files["diffusion_models/wide"] = patch, tensors
    got = latent(flow, graph("schnell", steps=1, **with_lora("lokr"), sampler={"model": ["lora", 0]}))
    assert relative_error(got, latent(flow, on("schnell", "wide"))) < 1e-5


@given(st.permutations(["to_q", "to_k", "to_v", "proj_mlp"]), st.lists(st.integers(1, 9), min_size=4, max_size=4))
def test_stacked_layers_come_apart_in_order(names, heights):
    shapes = {f"block.{name}.weight": (height, 2) for name, height in zip(names, heights, strict=True)}
    sources, whole = sources_for(dict.fromkeys(shapes, "stack"), shapes), torch.arange(sum(heights))
    parts = [taken(whole, sources[f"block.{name}.weight"].rows) for name in ("to_q", "to_k", "to_v", "proj_mlp")]
    assert torch.equal(torch.cat(parts), whole)
    assert sorted(map(len, parts)) == sorted(heights)


def test_encoders_leave_and_layers_stream_within_a_small_budget(flow, flow_models, files, tmp_path, monkeypatch):
    budget, held, load = 3_000_000, [], Residency.module

    def watched(residency, network, beside=()):
        module = load(residency, network, beside)
        held.append((residency.used, any(isinstance(layer, StreamedLinear) for layer in module.modules())))
        return module

    files["loras/streamed"], _ = flow_standins.lora(flow_standins.z_image())
    workflow = graph("z", 2, steps=1, **with_lora("streamed"), sampler={"model": ["lora", 0]})
    expected = latent(flow, workflow)
    monkeypatch.setattr(Residency, "module", watched)
    small = Session(models=flow_models, data=tmp_path / "small", device="cpu", precision="fp32", model_memory=budget)
    assert np.array_equal(latent(small, workflow), expected)
    assert [is_streamed for _, is_streamed in held] == [False, False, True]
    assert min(held)[0] > 0 and max(held)[0] <= budget < (flow_models / "diffusion_models/z.safetensors").stat().st_size


def test_layers_that_wait_in_the_hosts_memory_need_no_file(flow_models, tmp_path):
    path = shutil.copy(flow_models / "text_encoders/t5.safetensors", tmp_path / "t5.safetensors")
    (network,) = text_files.describe([WeightsFile.at(path)], [FAMILIES["SD3"]]).networks
    layers = streaming.excess(network, networks.sizes(network, torch.float32), 0)
    whole, streamed = networks.load(network).float(), networks.load(network, omitted=layers).float()
    streaming.attach(streamed, network, layers, torch.float32, from_file=False)
    path.unlink()
    assert len(layers) == 14 and not list(streamed.buffers())
    x = torch.randn(1, 5, 160, generator=torch.Generator().manual_seed(0))
    assert torch.equal(*(module.encoder(inputs_embeds=x).last_hidden_state for module in (whole, streamed)))


def test_a_tokenizer_is_downloaded_once_or_the_error_says_where_to_put_it(flow_models, tmp_path, monkeypatch, caplog):
    shutil.copytree(
        flow_models, tmp_path / "models", ignore=shutil.ignore_patterns("tokenizers"), copy_function=os.link
    )
    session, requests = Session(data=tmp_path, device="cpu"), []

    def download(repository, file, *, local_dir):
        requests.append((repository, file))
        if len(requests) == 1:
            raise OSError("no network")
        local_dir.mkdir(parents=True)
        return shutil.copy(flow_models / "tokenizers/qwen3.json", local_dir / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(
        LatentloomError, match=r"no network\nGet tokenizer.json from .*Qwen.* at .*tokenizers.qwen3.json"
    ):
        latent(session, graph("z", steps=1))
    latent(session, graph("z", steps=1))
    assert requests == [("Qwen/Qwen3-4B", "tokenizer.json")] * 2
    assert "11 MB, licence: Apache-2.0" in caplog.text


def test_of_a_repository_one_copy_of_each_network_is_fetched():
    shards = [f"transformer/diffusion_pytorch_model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    wanted = ["model_index.json", "tokenizer_2/tokenizer.json", "transformer/config.json", "vae/model.safetensors"]
    wanted += ["transformer/diffusion_pytorch_model.safetensors.index.json", *shards]
    assert sorted(_diffusers_files([*wanted, "flux1-dev.safetensors", "vae/model.fp16.safetensors"])) == sorted(wanted)


def test_damaged_and_unreadable_files_say_what_is_wrong(flow_models, files, tmp_path):
    def refused(path, words):
        with pytest.raises(ValueError, match=words):
            networks.load(checkpoint.describe_denoiser(path).network)

    tensors = {key: value.numpy() for key, value in files["diffusion_models/klein"].items()}
    write_gguf(path := tmp_path / "cut.gguf", "flux", files["diffusion_models/klein"], Type.F16)
    for size in (path.stat().st_size // 2, 500, 6):
        os.truncate(path, size)
        refused(path, "cut.gguf is truncated or damaged")
    changes = {
        "quantised in a way": {"img_in.weight": np.zeros((256, 64), np.uint8)},
        "FLUX.2 dev": {"guidance_in.in_layer.weight": np.zeros((256, 256))},
        "no use for spare": {"spare": np.zeros(1)},
        "wrong shape in single_blocks.1.linear1": {"single_blocks.1.linear1.weight": np.zeros((9, 256))},
    }
    for words, change in changes.items():
        refused(standins.write(tensors | change, tmp_path / "odd.safetensors"), words)
    refused(flow_models / "text_encoders/t5.safetensors", "not a denoiser.*it is a text encoder")
    (index := tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "b.safetensors"}}))
    refused(index, "incomplete: it lacks .*b.safetensors")
    with pytest.raises(ValueError, match="only the denoiser of a model, for UNETLoader"):
        checkpoint.describe(flow_models / "diffusion_models/z.safetensors")


def test_sd_in_separate_files(toolbox, tmp_path):
    """The same loaders serve the older families."""
    tensors = load_file(toolbox / "checkpoints/xl.safetensors")
    parts = {"unet/xl": "model.diffusion_model.", "clip/l": "conditioner.embedders.0.transformer."}
    for name, prefix in (parts | {"clip/g": "conditioner.embedders.1.model."}).items():
        own = {key.removeprefix(prefix): value.numpy() for key, value in tensors.items() if key.startswith(prefix)}
        standins.write(own, tmp_path / "models" / f"{name}.safetensors")
    (tmp_path / "models/checkpoints").symlink_to(toolbox / "checkpoints")
    apart = graph("sd3", steps=1, unet={"unet_name": "xl.safetensors"}, clip=encoders("sdxl", "g", "l"))
    texts = {side: {"clip": ["unet", 1]} for side in ("positive", "negative")}
    whole = graph("sd3", steps=1, unet=("CheckpointLoaderSimple", {"ckpt_name": "xl.safetensors"}), **texts)
    session = Session(data=tmp_path, device="cpu", precision="fp32")
    assert np.array_equal(latent(session, apart), latent(session, whole))


def test_changing_patches_in_place_leaves_no_trace(flow_models, files):
    """In half precision they are merged into the weights."""
    files["loras/changed"], _ = flow_standins.lora(flow_standins.z_image())
    files["diffusion_models/other"] = flow_standins.filled(flow_standins.z_image(), "other")
    model, other = (
        checkpoint.describe_denoiser(flow_models / f"diffusion_models/{n}.safetensors") for n in ("z", "other")
    )
    with_low_rank, _ = patching.with_lora(
        model, Clip(model.family, ()), WeightsFile.at(flow_models / "loras/changed.safetensors"), 1, 0
    )
    merged, used = patching.merged_models(model, other, {"": (0.5, 0.5)}), Residency(half := choose("cpu", "bf16"))
    for one in (model, with_low_rank, merged, model):
        got, fresh = (residency.module(one.network).state_dict() for residency in (used, Residency(half)))
        assert got.keys() == fresh.keys()
        assert all(torch.equal(got[name].to_dense(), fresh[name].to_dense()) for name in got)


def test_the_denoiser_leaves_only_for_a_decoding_that_needs_its_room(flow_models, monkeypatch):
    monkeypatch.setattr(type(CPU), "memory", 48_000_000)
    model = checkpoint.describe_denoiser(flow_models / "diffusion_models/z.safetensors")
    coder = checkpoint.describe_vae(WeightsFile.at(flow_models / "vae/ae.safetensors"))
    residency = Residency(CPU, CPU.memory)
    residency.module(model.network)
    for side, stays in ((2, True), (9, False)):
        vae.decode(residency, coder, Latent(np.zeros((1, 16, side, side), np.float32)), print)
        assert (residency.used > model.network.file.path.stat().st_size) == stays


def test_a_picture_has_the_same_area_in_every_family():
    assert area((2, 128, 64, 64)) == area((16, 128, 128)) == area((1, 4, 128, 128)) == 128 * 128
