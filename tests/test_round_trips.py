"""Our format's newer parts, and workflows on their way to ComfyUI's editor and back."""

import json
from dataclasses import replace

import jsonschema
import pytest
from documents import converted, native, sheet
from helpers import ROOT, SMALL, TXT2IMG, api, picture, plain
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import latentloom
from latentloom import InvalidWorkflow
from latentloom.engine import formats, picture_bytes
from latentloom.engine.formats.schema import schema
from latentloom.nodes import BUILT_IN

TEMPLATES = [*sorted((ROOT / "workflows").glob("*.json")), ROOT / "demo" / "train.json"]
CHECKER = jsonschema.Draft202012Validator(schema(BUILT_IN))


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_template_fits_the_schema_and_comes_back_from_comfyui(path):
    original = json.loads(path.read_bytes())
    back = converted(original, "comfy", "native")
    CHECKER.validate(original)
    CHECKER.validate(back)
    assert all(back.get(key) == original.get(key) for key in ("description", "inputs", "outputs"))
    before, after = converted(original, "api"), converted(back, "api")
    for key, node in after.items():  # a required value that was left out has to be drawn as a blank
        node["inputs"] = {name: one for name, one in node["inputs"].items() if name in before[key]["inputs"] or one}
    assert after == before
    assert len({(place["x"], place["y"]) for place in back["layout"]["nodes"].values()}) == len(original["nodes"])


def test_the_published_schema_is_current_and_strict():
    assert json.loads((ROOT / "docs" / "workflow.schema.json").read_bytes()) == schema(BUILT_IN), "run `make docs`"
    for inputs in ({"steps": 0}, {"step": 1}, {"sampler_name": "oiler"}, {"model": "a.ckpt"}):
        assert not CHECKER.is_valid(native({"a": {"type": "KSampler", "inputs": inputs}}))


def test_everything_drawn_survives_open_and_save():
    place = {"pos": {"0": 5, "1": 6}, "size": [70, 80], "flags": {"collapsed": True}, "color": "#232"}
    outputs = {"outputs": [{"name": "Thing", "type": "THING"}], "properties": {"version": 3}}
    document = sheet(
        (1, "PrimitiveNode", [2**64 - 1, "increment"], {}, {"title": "Main seed"}),
        (2, "KSampler", [5, "fixed"], {"seed": ("INT", 1, 0), "steps": ("INT", 6, 0)}, place | {"mode": 4}),
        (3, "Exotic", [None, [1, 2], {"from": "x"}, {"value": 1}], {"count": ("INT", 1, 0)}, outputs),
        (4, "Stranger", {"rate": 8}, {"thing": ("THING", 3, 0)}, {"mode": 2, "title": "<b>"}),
        (5, "MarkdownNote", ["# Hi"], {}, {"pos": [1, 2], "size": [3, 4]}),
        (6, "PrimitiveInt", [9], {}, {"mode": 2}),
        (7, "EmptyImage", [24], {"width": ("INT", 6, 0)}),
        groups=[{"title": "All", "bounding": [0, 0, 9, 9], "color": "#A88"}],
    )
    first = converted(document, "native")
    assert first["inputs"] == {"Main seed": ["2.seed", "3.count"]}
    assert first["layout"]["nodes"]["2"] == {
        "x": 5,
        "y": 6,
        "width": 70,
        "height": 80,
        "color": "#232",
        "collapsed": True,
        "seeds": {"seed": "increment"},
    }
    again = converted(first, "native", "comfy", "native")
    for key in ("3", "4"):
        assert again["nodes"][key] == first["nodes"][key]
    assert again["nodes"]["2"]["mode"] == "bypassed" and again["nodes"]["2"]["inputs"]["seed"] == 2**64 - 1
    assert again["layout"]["nodes"]["2"] == first["layout"]["nodes"]["2"]
    assert (again["layout"]["notes"], again["layout"]["groups"]) == (
        first["layout"]["notes"],
        first["layout"]["groups"],
    )
    assert again["layout"]["notes"][0]["text"] == "# Hi"
    assert converted(again, "api")["7"]["inputs"]["width"] == 24  # its source is muted
    drawn = next(node for node in converted(first, "comfy")["nodes"] if node["id"] == 3)
    assert drawn["widgets_values"] == [None, [1, 2], {"from": "x"}, {"value": 1}]


@given(st.text("ab{|} ", max_size=20), st.integers(0, 2**64 - 1))
def test_plain_text_and_seeds_stay_as_they_are(text, seed):
    nodes = {"the text": {"type": "CLIPTextEncode", "inputs": {"text": text}}}
    nodes["noise"] = {"type": "RandomNoise", "inputs": {"noise_seed": str(seed)}}
    nodes["7"] = {"type": "SaveImage", "inputs": {"filename_prefix": "%noise.noise_seed%", "format": "webp"}}
    back = converted(native(nodes), "comfy", "native", "api")
    assert back["the text"]["inputs"]["text"] == text
    assert back["noise"]["inputs"]["noise_seed"] == seed
    assert back["7"]["inputs"] == {"filename_prefix": str(seed), "format": "webp"}


def test_modes_act_in_a_run_and_are_kept_in_its_picture(session):
    nodes = converted(plain(0x102030), "native")["nodes"]
    nodes["invert"] = {"type": "ImageInvert", "mode": "bypassed", "inputs": {"image": {"from": "blank"}}}
    nodes["other"] = {"type": "Missing", "mode": "muted"}
    nodes["save"]["inputs"]["images"] = {"from": "invert"}
    (image,) = session.run(native(nodes))
    assert image.getpixel((0, 0)) == (0x10, 0x20, 0x30)
    assert json.loads(image.text["latentloom"])["nodes"] == nodes
    assert json.loads(image.text["prompt"]).keys() == {"blank", "save"}
    nodes["invert"]["mode"] = "muted"
    with pytest.raises(InvalidWorkflow, match="input images: is missing"):
        session.run(native(nodes))


def test_comfyuis_picture_gives_the_values_that_ran_in_the_layout_that_was_drawn(tmp_path):
    drawn = sheet((1, "RandomNoise", [6, "increment"], {}, {"pos": [3, 4]}), (2, "ImageInvert", [], {}, {"mode": 2}))
    ran = {"1": {"class_type": "RandomNoise", "inputs": {"noise_seed": 5}, "is_changed": [float("nan")]}}
    text = {"workflow": json.dumps(drawn), "prompt": json.dumps(ran)}
    (path := tmp_path / "a.png").write_bytes(picture_bytes.encode_png(Image.new("RGB", (1, 1)), text))
    graph = formats.read_file(path, BUILT_IN)
    assert (graph.nodes["1"].inputs, graph.nodes["2"].mode) == ({"noise_seed": 5}, "muted")
    assert graph.layout["nodes"]["1"]["x"] == 3


def test_a_workflow_is_a_node_in_another(session, tmp_path):
    (tmp_path / "paint.json").write_bytes(TXT2IMG.read_bytes())
    nodes = {
        "size": {"type": "PrimitiveInt", "inputs": {"value": 64}},
        "a": {"type": "Workflow", "workflow": "paint.json", "inputs": SMALL | {"width": {"from": "size"}}},
        "save": {"type": "SaveImage", "inputs": {"images": {"from": "a", "output": "image"}}},
    }
    outer = native(nodes, inputs={"words": "a.prompt"}, outputs={"result": "save"})
    (tmp_path / "outer.json").write_text(json.dumps(outer))
    result = session.run(tmp_path / "outer.json", words="a fox", **{"a.seed": 3})
    assert len(result) == 1 and result.outputs["result"][0].tobytes() == result[0].tobytes()
    assert result[0].tobytes() == picture(session, prompt="a fox", seed=3).tobytes()
    (tmp_path / "paint.json").unlink()  # the picture holds all of it
    assert session.run(json.loads(result[0].text["latentloom"]))[0].tobytes() == result[0].tobytes()


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        ({"workflow": "outer.json"}, "does one use itself"),
        ({"workflow": "../elsewhere.json"}, "leads outside"),
        ({"workflow": "absent.json"}, "there is no workflow 'absent.json'"),
        ({"workflow": plain()}, 'has no output 0; give its workflow some "outputs"'),
        ({"workflow": plain(), "inputs": {"colour": 1}}, r"node a \(Workflow\): cannot set colour"),
        ({"workflow": native({"b": {"type": "EmptyImage"}}, outputs={"x": "b"})}, "not an output node"),
    ],
)
def test_a_nested_workflows_faults_are_named(session, tmp_path, node, complaint):
    nodes = {"a": {"type": "Workflow", **node}, "save": {"type": "SaveImage", "inputs": {"images": {"from": "a"}}}}
    (tmp_path / "outer.json").write_text(json.dumps(native(nodes)))
    with pytest.raises(InvalidWorkflow, match=complaint):
        session.validate(tmp_path / "outer.json")


def test_nesting_cannot_multiply_without_end(session, tmp_path):
    (tmp_path / "0.json").write_text(json.dumps(plain()))
    for level in range(1, 12):
        nodes = {str(copy): {"type": "Workflow", "workflow": f"{level - 1}.json"} for copy in range(30)}
        (tmp_path / f"{level}.json").write_text(json.dumps(native(nodes)))
    with pytest.raises(InvalidWorkflow, match="expands to over the limit"):
        session.validate(tmp_path / "11.json")


def test_a_workflow_built_in_code(session, tmp_path):
    flow = latentloom.Workflow()
    model, clip, vae = flow.CheckpointLoaderSimple(ckpt_name="tiny.safetensors")
    prompt = flow.CLIPTextEncode(text=flow.input("prompt", "a cat"), clip=clip)
    canvas = flow.EmptyLatentImage(width=flow.input("side", 64), height=flow.input("side", 64))
    latent = flow.KSampler(model=model, positive=prompt, negative=prompt, latent_image=canvas, steps=1)
    image = flow.VAEDecode(samples=latent, vae=vae).image
    painted = flow.use(TXT2IMG, **SMALL | {"width": 72, "height": 72})
    flow.output("mine", flow.SaveImage(images=image))
    flow.output("likeness", flow.SaveText(text=flow.PSNR(images=image, reference=painted.image).text))
    flow.save(tmp_path / "built.json")
    CHECKER.validate(json.loads((tmp_path / "built.json").read_bytes()))
    from_code, from_file = (session.run(source, side=72).outputs for source in (flow, tmp_path / "built.json"))
    assert from_code["mine"][0].size == (72, 72) and from_code["likeness"][0].startswith("PSNR: ")
    assert from_code["likeness"] == from_file["likeness"]
    with pytest.raises(AttributeError, match="did you mean 'KSampler'"):
        flow.Ksampler()


def test_a_moved_model_is_found_if_there_is_only_one(session, tmp_path, models, caplog):
    for name in ("old/tiny", "a/twin", "b/twin"):
        (link := tmp_path / "checkpoints" / f"{name}.safetensors").parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(models / "checkpoints" / "tiny.safetensors")
    moved = latentloom.Session(replace(session.settings, models=tmp_path))
    for name in ("tiny.safetensors", r"SD1.5\tiny.safetensors", r"C:\models\tiny.safetensors"):
        assert moved.validate(TXT2IMG, {"checkpoint": name}).graph.nodes["checkpoint"].inputs == {
            "ckpt_name": "old/tiny.safetensors"
        }
        assert f"{name} is not there; using old/tiny.safetensors" in caplog.text
    with pytest.raises(InvalidWorkflow, match=r"did you mean 'a/twin\.safetensors' or 'b/twin\.safetensors'"):
        moved.validate(TXT2IMG, {"checkpoint": "twin.safetensors"})


def test_pictures_and_conversion_over_http(server):
    workflow = converted(plain(0x0000FF), "native") | {"outputs": {"blue": "save"}}
    (output,) = server.post("/v1/run", {"workflow": workflow}).json["outputs"]
    assert output["output"] == "blue"
    file = server.get(output["url"]).data
    assert server.post("/v1/convert", file).json == workflow
    assert server.post("/v1/convert?to=comfy", file).json["last_link_id"] == 1
    assert server.post("/v1/run", file, {"Accept": "image/png"}).image.getpixel((0, 0)) == (0, 0, 255)
    assert "line 1, column 2" in server.post("/v1/convert", b"{,").json["error"]["message"]
    assert "Linger" in json.dumps(server.get("/v1/workflow.schema.json").json)


def test_typed_text_is_exported_as_what_it_means():
    from latentloom.diffusion.tokenizer import token_ids

    text = "a sign saying https://x.org, /* red"
    nodes = {"a": {"type": "GrowMask", "inputs": {"expand": "3", "tapered_corners": "false"}}}
    nodes["b"] = {"type": "CLIPTextEncode", "inputs": {"text": text}}
    for route in (["api"], ["comfy", "api"]):
        exported = converted(native(nodes), *route)
        assert exported["a"]["inputs"] == {"expand": 3, "tapered_corners": False}
        assert token_ids(exported["b"]["inputs"]["text"]) == token_ids(text)


def test_a_choice_follows_the_seed_however_it_is_spelt():
    def choice(**seed):
        prompt = {"type": "CLIPTextEncode", "choices": True, "inputs": {"text": "{a|b|c}" * 20}}
        return converted(native({"a": prompt, "b": {"type": "KSampler", "inputs": seed}}), "api")["a"]["inputs"]["text"]

    assert choice() == choice(seed=0) == choice(seed="0.0") == choice(seed="00") == choice(seed=0.0) != choice(seed=1)


def test_a_file_name_follows_a_primitive_that_is_set_later():
    document = sheet(
        (1, "PrimitiveNode", [5], {}, {"title": "shade"}),
        (2, "SaveImage", ["c%shade.value%_%3.batch_size%"], {}),
        (3, "EmptyImage", [], {"color": ("INT", 1, 0)}),
    )
    graph = formats.read(document, BUILT_IN).with_values({"shade": 7})
    assert formats.write(graph, BUILT_IN, "api")["2"]["inputs"]["filename_prefix"] == "c7_1"


def test_a_nested_workflow_keeps_its_choices_and_its_links_their_fallbacks():
    inner = {"side": {"type": "PrimitiveInt"}, "words": {"type": "CLIPTextEncode", "inputs": {"text": "{a|a}"}}}
    holder = {"type": "Workflow", "workflow": native(inner, outputs={"side": {"from": "side"}})}
    nodes = {"a": holder | {"choices": True}, "b": holder | {"mode": "muted"}}
    nodes["blank"] = {"type": "EmptyImage", "inputs": {"width": {"from": "b", "otherwise": 24}}}
    ran = converted(native(nodes), "api")
    assert (ran["a:words"]["inputs"]["text"], ran["blank"]["inputs"]["width"]) == ("a", 24)


def test_an_editor_files_named_output_must_save_too():
    document = sheet((1, "EmptyImage", [], {}), extra={"latentloom": {"outputs": {"result": "1"}}})
    with pytest.raises(InvalidWorkflow, match="the output result is node 1, which is not an output node"):
        formats.read(document, BUILT_IN)


def test_a_nested_workflow_saves_what_nothing_takes_from_it(session):
    inner = converted(plain(), "native") | {"outputs": {"image": "save"}}
    assert len(session.run(native({"a": {"type": "Workflow", "workflow": inner}}))) == 1


def test_a_nested_saver_that_the_outer_workflow_takes_over_still_hands_on(session):
    inner = converted(plain(0xFF0000) | api(invert=("ImageInvert", {"image": ["save", 0]})), "native")
    inner["outputs"] = {"image": "save", "negative": {"from": "invert"}, "same": {"from": "save"}}
    nodes = {
        name: {"type": "SaveImage", "inputs": {"images": {"from": "a", "output": name}}} for name in inner["outputs"]
    }
    colours = [
        image.getpixel((0, 0)) for image in session.run(native(nodes | {"a": {"type": "Workflow", "workflow": inner}}))
    ]
    assert colours == [(255, 0, 0), (0, 255, 255), (255, 0, 0)]
