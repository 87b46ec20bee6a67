"""Reading and validating workflow files."""

import json

import pytest
from helpers import SMALL, TXT2IMG, api, plain

from latentloom import InvalidWorkflow, LatentloomError, Session, wiring
from latentloom.engine import formats, limits
from latentloom.engine.formats import native
from latentloom.engine.graph import Link
from latentloom.nodes import BUILT_IN


def problems(session, workflow, **inputs):
    with pytest.raises(InvalidWorkflow) as caught:
        session.validate(workflow, inputs)
    return caught.value.problems


def test_every_fault_is_reported_at_once(session):
    workflow = api(
        load=("CheckpointLoaderSimple", {"ckpt_name": "tinny.safetensors"}),
        text=("CLIPTextEncoder", {}),
        blank=("EmptyLatent", {"width": 3, "hieght": 64}),
        sample=("KSampler", {"model": ["load", 1], "positive": ["text", 0], "negative": ["gone", 0], "cfg": "high"}),
        decode=("VAEDecode", {"samples": ["sample", 0], "vae": ["load", 7]}),
        save=("SaveImage", {"images": ["decode", 0]}),
        keep=("SaveLatent", {"samples": ["blank", 0]}),
        p=("ImageInvert", {"image": ["q", 0]}),
        q=("ImageInvert", {"image": ["p", 0]}),
        look=("PreviewImage", {"images": ["p", 0]}),
    )
    found = {(problem.node, problem.input): problem.message for problem in problems(session, workflow)}
    expected = {
        ("load", "ckpt_name"): "did you mean 'tiny.safetensors'",
        ("text", None): "did you mean 'CLIPTextEncode'",
        ("blank", "width"): "below the minimum of 16",
        ("blank", "hieght"): "did you mean 'height'",
        ("sample", "model"): "takes MODEL, but node load (CheckpointLoaderSimple) gives CLIP",
        ("sample", "negative"): "'gone', which does not exist",
        ("sample", "cfg"): "'high' is not a finite number",
        ("sample", "latent_image"): "is missing",
        ("decode", "vae"): "its outputs are model, clip, vae",
        ("p", None): "cycle: p -> q -> p",
    }
    assert found.keys() == expected.keys()
    for place, words in expected.items():
        assert words in found[place]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("seed", 2**64, "above the maximum"),
        ("seed", -1, "below the minimum"),
        ("steps", 2.5, "not a whole number"),
        ("steps", True, "not a whole number"),
        ("cfg", float("nan"), "not a finite number"),
        ("sampler", "eular", "did you mean 'euler'"),
        ("prompt", "a embedding:lost", "no 'lost' in"),
        ("prompt", "a\xa0embedding:lost", "no 'lost' in"),
        ("prompt", "\ud83d", "broken character"),
        ("prompt", "(" * 99 + ")" * 99, "nested deeper"),
        ("prompt", "a" * 100_001, "longer than the limit"),
        ("promt", "a fox", "did you mean 'prompt'"),
        ("sampler.sede", 1, "did you mean 'seed'"),
        ("CLIPTextEncode.text", "a fox", "could be node positive or negative"),
        ("save.filename_prefix", "../up", "outside the output folder"),
        ("save.filename_prefix", "C:\\up", "outside the output folder"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_value_is_named(session, name, value, words):
    (problem,) = problems(session, TXT2IMG, **SMALL | {name: value})
    assert words in problem.message


def test_a_batch_too_large_to_hold_is_refused(session):
    (problem,) = problems(session, TXT2IMG, **SMALL | {"width": 16384, "height": 16384, "batch_size": 2})
    assert "pixels" in problem.message


def test_a_file_in_a_workflow_stays_in_its_folder(session, tmp_path):
    (tmp_path / "secret.png").touch()
    for name in (str(tmp_path / "secret.png"), "../../secret.png", "..\\..\\secret.png", "../../secret.png [output]"):
        (problem,) = problems(
            session, api(load=("LoadImage", {"image": name}), look=("PreviewImage", {"images": ["load", 0]}))
        )
        assert "outside" in problem.message


def test_broken_links_in_a_model_folder_hide_nothing_else(tmp_path):
    (folder := tmp_path / "models" / "loras").mkdir(parents=True)
    (folder / "good.safetensors").touch()
    for name, target in {"loop": "loop", "up": ".", "gone": "nowhere"}.items():
        (folder / name).symlink_to(target)
    assert wiring.make_folders(Session(data=tmp_path).settings).names("loras") == ["good.safetensors"]


def test_junk_inputs_of_comfyui_files_are_left_out_aloud(session, caplog):
    workflow = plain()
    workflow["blank"]["inputs"]["choose file to upload"] = "image"
    assert len(session.run(workflow)) == 1
    assert "choose file to upload" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding):
    text = TXT2IMG.read_text().replace("blurry", "flou, été")
    (tmp_path / "saved.json").write_text(text, encoding, newline="\r\n")
    assert formats.read_file(tmp_path / "saved.json", BUILT_IN) == formats.read(json.loads(text), BUILT_IN)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b'{\n  "a": 1,,\n}', "line 2, column 10"),
        ('{"é": 1}'.encode("cp1252"), "not UTF-8"),
        (b'{"1": {}, "1": {}}', "'1' appears twice"),
        (b"[" * 70 + b"]" * 70, "nested deeper"),
        (b"[" * 100_000, "nested deeper"),
        (b'{"a\\ud83d": {}}', "half of a character"),
        (b"\0\0\0\x18ftypheic\xff", "is not a workflow: that is JSON, or a PNG"),
        (b"[]", "a JSON object"),
        (b'{"1": {"inputs": {}}}', 'node 1: has no "class_type"'),
        (b'{"nodes": [{"id": 1}]}', "editor file is damaged .it lacks 'type'"),
        (b'{"nodes": [{"id": 1, "type": "A"}, {"id": "1", "type": "B"}]}', "two nodes have the id '1'"),
        (b'{"nodes": {}}', "lacks its format version"),
        (b'{"latentloom": 2, "nodes": {}}', "format version 2"),
        (b'{"latentloom": 1, "node": {}}', "did you mean 'nodes'"),
        (b'{"latentloom": 1, "nodes": {}, "inputs": {"a": "b.c"}}', "sends its input a"),
        (json.dumps(dict.fromkeys(range(limits.NODES + 1))).encode(), "the limit is"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_unreadable_file_is_explained(tmp_path, data, words):
    (tmp_path / "bad.json").write_bytes(data)
    with pytest.raises(LatentloomError, match=words):
        formats.read_file(tmp_path / "bad.json", BUILT_IN)


@pytest.mark.parametrize("index", [1, 1.0, "1"])
def test_an_outputs_index_means_the_same_however_it_is_written(index):
    nodes = {"a": {"type": "InvertMask", "inputs": {"mask": {"from": "b", "output": index}}}}
    for document in ({"latentloom": 1, "nodes": nodes}, api(a=("InvertMask", {"mask": ["b", float(index)]}))):
        assert repr(formats.read(document, BUILT_IN).nodes["a"].links["mask"]) == repr(Link("b", 1))


def test_a_missing_value_is_asked_for_by_the_workflows_name_for_it(session):
    (problem,) = problems(session, TXT2IMG.with_name("lora.json"), checkpoint="tiny.safetensors")
    assert problem.message.endswith("set the workflow's input lora")


def test_our_format_survives_a_round_trip():
    document = json.loads(TXT2IMG.read_bytes()) | {"layout": {"sampler": {"x": 1}}}
    assert native.write(formats.read(document, BUILT_IN)) == document
