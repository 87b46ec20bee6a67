"""Whatever our parsers are given, they give a result or say what is wrong: no other exception, and no hang.

For a long run with new cases: pytest tests/test_fuzzing.py --hypothesis-profile=long
"""

import json
import random
import re
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import flow_standins
import gguf
import numpy as np
import pytest
import standins
import torch
from caps import capped
from documents import converted, native, sheet, subgraph
from helpers import SMALL, TXT2IMG, plain
from hypothesis import given
from hypothesis import strategies as st
from mutations import mutated_bytes, mutated_json, mutated_shapes, write_hollow
from PIL import ExifTags, Image, ImageCms

from latentloom import InvalidWorkflow, Session
from latentloom.diffusion import checkpoint, control_files, prompt, text_files
from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.header import read_shapes
from latentloom.diffusion.patching import with_lora
from latentloom.diffusion.tokens import tokenized
from latentloom.diffusion.values import ModelError, WeightsFile
from latentloom.diffusion.weights import read_tensors
from latentloom.engine import formats, outputs, picture_bytes, pictures, sweeps
from latentloom.engine.formats import strict_json
from latentloom.engine.keys import compute_keys
from latentloom.engine.templates import chosen
from latentloom.nodes import BUILT_IN

# Not st.randoms(), which spends its examples on the smallest throws.
DICE = st.integers(0, 2**64).map(random.Random)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=12).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing")


@pytest.fixture(scope="module")
def checker(folder, models):
    return Session(models=models, data=folder, device="cpu", precision="fp32")


@cache
def workflows():
    inner = converted(plain(prefix="%blank.width%"), "native")
    inner |= {"inputs": {"width": "blank.width"}, "outputs": {"image": "save", "blank": {"from": "blank"}}}
    nodes = {
        "side": {"type": "PrimitiveInt", "inputs": {"value": 8}},
        "a": {"type": "Workflow", "workflow": inner, "inputs": {"width": {"from": "side", "otherwise": 9}}},
        "invert": {"type": "ImageInvert", "mode": "bypassed", "inputs": {"image": {"from": "a", "output": "image"}}},
        "save": {"type": "SaveImage", "title": "Result", "inputs": {"images": {"from": "invert"}}},
    }
    outer = native(nodes, inputs={"width": "a.width"}, outputs={"result": "save", "blank": {"from": "a", "output": 1}})
    member = {"inputs": [{"name": "image", "type": "IMAGE"}], "outputs": [{"type": "IMAGE"}]}
    group = {"nodes": [{"type": "ImageInvert", **member}] * 2, "links": [[0, 0, 1, 0]], "external": [], "config": {}}
    scaling = (7, "ImageScale", ["area", 1, 2], {"image": ("IMAGE", -10, 0), "width": ("INT", -10, 1)})
    drawn = sheet(
        (1, "PrimitiveNode", [8, "fixed"], {}, {"title": "side"}),
        (2, "Reroute", None, {"": ("*", 1, 0)}),
        (3, "EmptyImage", [8, 8], {"width": ("INT", 2, 0)}, {"pos": [1, 2], "size": [3, 4], "mode": 0}),
        (4, "inner", [16], {"image": ("IMAGE", 3, 0)}, {"mode": 0, "properties": {"proxyWidgets": [["-1", "width"]]}}),
        (5, "workflow>Both", [], {"image": ("IMAGE", 4, 0)}),
        (6, "SaveImage", ["%side.value%"], {"images": ("IMAGE", 5, 0)}),
        (7, "Exotic", {"rate": 1}, {"image": ("IMAGE", 3, 0)}, {"mode": 2, "outputs": [{"name": "a", "type": "A"}]}),
        (8, "Note", ["hello"], {}, {"pos": [0, 0]}),
        definitions={"subgraphs": [subgraph("inner", scaling)]},
        extra={"groupNodes": {"Both": group}},
        groups=[{"title": "All", "bounding": [0, 0, 9, 9]}],
    )
    template = json.loads(TXT2IMG.read_bytes())
    template["nodes"]["checkpoint"]["inputs"]["ckpt_name"] = SMALL["checkpoint"]
    twice_nested = native({"b": {"type": "Workflow", "workflow": outer}})
    return [plain(), outer, twice_nested, drawn, converted(drawn, "native"), converted(outer, "comfy"), template]


def test_the_undamaged_workflows_are_valid(checker):
    assert all(checker.validate(workflow).outputs for workflow in workflows())


@pytest.mark.parametrize("index", range(7))
@given(dice=DICE)
def test_a_damaged_workflow(checker, index, dice):
    data = json.dumps(mutated_json(workflows()[index], dice)).encode()
    with capped(), suppress(InvalidWorkflow):
        graph = formats.read_bytes(data, "the file", BUILT_IN)
        for to in formats.WRITERS:
            with suppress(InvalidWorkflow):
                strict_json.standard(formats.write(graph, BUILT_IN, to))
        program = checker.validate(json.loads(data))
        keys = compute_keys(program, checker.executor.services, "")
        saved = json.loads(formats.metadata(program, {})["latentloom"])
        try:
            assert compute_keys(checker.validate(saved), checker.executor.services, "") == keys
        except InvalidWorkflow as error:
            pytest.fail(f"the workflow in its pictures would not run: {error}")


@given(made_of("(", ")", "\\(", "\\)", "\\", ":", ":1.5)", ":nan)", ":-1e9)", " embedding:", "ink", ",", "\n", " fox"))
def test_a_prompt_loses_no_word(checker, text):
    spans = prompt.parse(text)
    assert "".join(span.text for span in spans).count("fox") == text.count("fox")
    assert all(np.isfinite(span.weight) for span in spans)
    with capped(), suppress(InvalidWorkflow):
        assert checker.validate(TXT2IMG, SMALL | {"prompt": text}).steps["positive"].literals["text"] == text


@given(made_of("{", "|", "}", "\\{", "\\", "//", "/*", "*/", "\n", "fox"), DICE)
def test_a_choice_only_leaves_text_out(text, dice):
    letters = iter(text)
    assert all(letter in letters for letter in chosen(text, dice))
    assert chosen(plain_text := re.sub(r"[{}/\\]", "", text), dice) == plain_text


@given(made_of("%", "%date:", "yyyy", "%width%", "%blank.color%", "%save.filename_prefix%", "..", "/", "\\", "C:", " "))
def test_a_file_name_is_refused_or_saved_in_the_output_folder(checker, prefix):
    try:
        program = checker.validate(plain(prefix=prefix))
    except InvalidWorkflow:
        return
    (saved,) = checker.execute(program).values()
    path = outputs.path_of(program.folders, saved.files[0])
    assert path.is_file() and path.resolve().is_relative_to(checker.settings.output.resolve())


@given(made_of("1", "9", "0.5", "-", "..", "1..3", ":", ",", '"', " ", "\n", "9" * 30, "e9"))
def test_a_sweeps_values(text):
    with capped(), suppress(InvalidWorkflow):
        assert 0 < len(json.loads(json.dumps(sweeps.axes_of({"seed": text})["seed"], allow_nan=False))) <= 10_000


TABLES = [
    b'blank.color,save.filename_prefix\r\n1,"a, b"\r\n2,c\r\n',
    b'{"blank.color": 1}\n{"blank.color": 2, "save.filename_prefix": "a"}\n',
    b'[{"blank.color": 1}, {"blank.color": null}]',
]


@given(st.sampled_from(TABLES), DICE, made_of(",", ";", '"', "\n", "\r", "{", "[", "sep=", "\ufeff"))
def test_a_damaged_table(checker, folder, table, dice, junk):
    at = dice.randrange(len(table))
    (path := folder / "rows").write_bytes(
        dice.choice([mutated_bytes(table, dice), table[:at] + junk.encode() + table[at:]])
    )
    with capped(), suppress(InvalidWorkflow):
        _, cells = checker.cells(plain(), {}, {}, path)
        assert all(bool(cell.program) != bool(cell.error) for cell in cells)


@cache
def picture_files(format_name):
    image, exif = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)), Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Model] = 6, f"prompt:{json.dumps(plain())}"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    files = [
        picture_bytes.encode(image, format_name, **options)
        for options in ({}, {"exif": exif}, {"icc_profile": profile})
    ]
    if format_name in Image.SAVE_ALL:
        files.append(picture_bytes.encode(image, format_name, save_all=True, append_images=[image.rotate(90)]))
    return files + [picture_bytes.encode_png(image, {"prompt": json.dumps(plain())})] * (format_name == "PNG")


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("format_name", pictures.FORMATS)
@given(dice=DICE)
def test_a_damaged_picture(folder, format_name, dice):
    data = mutated_bytes(dice.choice(picture_files(format_name)), dice, dice.choice([40, 200, None]))
    (path := folder / "picture").write_bytes(data)
    with capped():
        try:
            pictures.check(path)
            if np.prod(pictures.size(path)) > 1_000_000:  # sound, and slow
                return
            pixels = pictures.read(path)
        except ValueError as error:
            assert str(error).startswith("picture ")
        else:
            assert pixels.shape[3] == 4 and 0 <= pixels.min() <= pixels.max() <= 1
        with suppress(InvalidWorkflow):
            formats.read_file(path, BUILT_IN)


@pytest.fixture(scope="module")
def weights_files(folder):
    tensors = {"a.weight": np.ones((2, 32), np.float32), "emb_params": np.ones((2, 64), np.float32)}
    files = {"safetensors": standins.write(tensors, path := folder / "weights").read_bytes()}
    for name, is_zip in {"zip": True, "pickle": False}.items():
        contents = {"state_dict": {key: torch.tensor(value) for key, value in tensors.items()}}
        torch.save(contents, path, _use_new_zipfile_serialization=is_zip)
        files[name] = path.read_bytes()
    writer, kind = gguf.GGUFWriter(path, "t5"), gguf.GGMLQuantizationType.Q8_0
    writer.add_array("comfy.gguf.orig_shape.a.weight", [4, 16])
    writer.add_token_list(["a", "b"])
    writer.add_tensor("a.weight", gguf.quantize(tensors["a.weight"], kind), raw_dtype=kind)
    writer.add_tensor("emb_params", tensors["emb_params"])
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return files | {"gguf": path.read_bytes()}


def anew(folder, name, dice):
    """Headers are remembered by a file's size and time, which two cases in a row may share."""
    shutil.rmtree(folder / name, ignore_errors=True)
    (path := folder / name / f"{dice.getrandbits(64)}" / name).parent.mkdir(parents=True)
    return path


@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("kind", ["safetensors", "zip", "pickle", "gguf"])
@given(dice=DICE)
def test_a_damaged_weights_file(folder, weights_files, kind, dice):
    (path := anew(folder, "model", dice)).write_bytes(
        mutated_bytes(weights_files[kind], dice, dice.choice([300, None]))
    )
    with capped(4000):
        try:
            shapes = read_shapes(file := WeightsFile.at(path))
            assert {key: tensor.shape for key, tensor in read_tensors(file, shapes).items()} == shapes
        except ModelError as error:
            assert str(error).startswith("model ")


def describe_text_encoder(path):
    return text_files.describe([WeightsFile.at(path)], list(FAMILIES.values()))


def describe_control(path):
    return control_files.describe(WeightsFile.at(path))


@cache
def shapes_in(layout):
    return {key: weight.shape for key, weight in standins.tiny(layout).items()}


HEADERS = {
    "checkpoint": (checkpoint.describe, lambda: [shapes_in("sd15")]),
    "vae": (lambda path: checkpoint.describe_vae(WeightsFile.at(path)), lambda: [shapes_in("vae")]),
    "control": (
        describe_control,
        lambda: [*map(shapes_in, ("controlnet", "adapter")), flow_standins.sd35_controlnet()],
    ),
    "denoiser": (
        checkpoint.describe_denoiser,
        lambda: [flow_standins.sd3(), flow_standins.flux(), flow_standins.flux2(), flow_standins.z_image()],
    ),
    "encoder": (describe_text_encoder, lambda: [flow_standins.clip(12), flow_standins.t5(), flow_standins.qwen()]),
}


@pytest.mark.parametrize("kind", HEADERS)
def test_the_undamaged_headers_are_known(tmp_path, kind):
    describe, headers = HEADERS[kind]
    assert all(describe(write_hollow(shapes, tmp_path / str(index))) for index, shapes in enumerate(headers()))


@pytest.mark.parametrize("kind", HEADERS)
@given(dice=DICE)
def test_weights_of_odd_shapes(folder, kind, dice):
    describe, headers = HEADERS[kind]
    path = write_hollow(mutated_shapes(dice.choice(headers()), dice), anew(folder, "model", dice))
    with capped():
        try:
            describe(path)
        except ModelError as error:
            assert "model " in str(error)


@given(st.booleans(), DICE)
def test_a_lora_or_an_embedding_of_odd_shapes(folder, models, is_lora, dice):
    model, clip, _ = checkpoint.describe(models / "checkpoints" / "tiny.safetensors")
    shapes = shapes_in("lora") if is_lora else {"string_to_param.0.a": (3, 64)}
    path = write_hollow(mutated_shapes(shapes, dice), anew(folder, "model", dice))
    try:
        if is_lora:
            assert with_lora(model, clip, WeightsFile.at(path), 1, 1) != (model, clip)
        else:
            assert tokenized(clip, lambda encoder: [prompt.Span(str(path), 1, is_embedding=True)]) != [[[]]]
    except ModelError as error:
        assert str(error).startswith("model ")


CONFIGS = {
    "unet/config.json": {"cross_attention_dim": 64, "block_out_channels": [32, 64], "layers_per_block": 2},
    "vae/config.json": {"latents_mean": None},
    "text_encoder/config.json": {"num_hidden_layers": 2},
    "scheduler/scheduler_config.json": {"_class_name": "PNDM", "beta_start": 0.1, "prediction_type": "epsilon"},
}


@given(DICE)
def test_a_damaged_diffusers_folder(folder, dice):
    root, configs = anew(folder, "diffusers", dice), mutated_json(CONFIGS, dice)
    for name in CONFIGS:
        (root / name).parent.mkdir(parents=True)
        write_hollow({}, root / Path(name).with_name("model.safetensors"))
        if name in configs:
            (root / name).write_text(json.dumps(configs[name]))
    with capped():
        try:
            assert isinstance(checkpoint.describe(root)[0].training.beta_start, float)
        except ModelError as error:
            assert "diffusers" in str(error)


def test_a_groups_odd_slot_is_saved_in_a_form_that_opens(checker):
    drawn = json.loads(json.dumps(workflows()[3]))
    drawn["extra"]["groupNodes"]["Both"]["links"][0][1] = 1e300
    assert checker.validate(json.loads(formats.metadata(checker.validate(drawn), {})["latentloom"])).outputs


def test_a_chunk_that_claims_gigabytes_reserves_none(folder):
    head, _, rest = picture_files("PNG")[0].partition(b"IDAT")
    (path := folder / "boastful.png").write_bytes(head[:-4] + b"\x7f\xff\xff\xff" + b"IDAT" + rest[:100])
    with capped(), pytest.raises(ValueError, match="truncated"):
        pictures.read(path)
