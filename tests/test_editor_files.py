"""ComfyUI's editor format, and workflows inside pictures."""

import json
import random

import pytest
from documents import sheet, subgraph
from helpers import plain
from hypothesis import given
from hypothesis import strategies as st

from latentloom import InvalidWorkflow
from latentloom.cli import main
from latentloom.engine import formats
from latentloom.engine.graph import Link
from latentloom.engine.modes import active_only
from latentloom.engine.templates import chosen, filled_in
from latentloom.nodes import BUILT_IN


def inputs_of(document, **values):
    graph = active_only(filled_in(formats.read(document, BUILT_IN).with_values(values), BUILT_IN), BUILT_IN)
    return {key: dict(node.inputs) for key, node in graph.nodes.items()}


@pytest.mark.parametrize("control", [["randomize"], [True], []])
def test_values_go_by_position_around_the_seeds_control(control):
    read = inputs_of(
        sheet((1, "KSampler", [5, *control, 12, 6.5, "sample_euler"], {}), (2, "LoadImage", ["a.png", "image"], {}))
    )
    assert read == {"1": {"seed": 5, "steps": 12, "cfg": 6.5, "sampler_name": "euler"}, "2": {"image": "a.png"}}


def test_what_is_only_drawn_is_resolved():
    read = inputs_of(
        sheet(
            (1, "PrimitiveNode", [64, "fixed"], {}),
            (2, "Reroute", None, {"": ("*", 1, 0)}),
            (3, "EmptyImage", [8, 8, 1, 0], {"width": ("INT", 2, 0), "height": ("INT", 99, 0)}),
            (
                4,
                "ImageUpscaleWithModel",
                [],
                {"upscale_model": ("UPSCALE_MODEL", 99, 0), "image": ("IMAGE", 3, 0)},
                {"mode": 4},
            ),
            (5, "ImageInvert", [], {"image": ("IMAGE", 3, 0)}, {"mode": 2}),
            (6, "Reroute", None, {"": ("*", 6, 0)}),
            (
                7,
                "ImageCompositeMasked",
                [],
                {"destination": ("IMAGE", 4, 0), "source": ("IMAGE", 5, 0), "mask": ("MASK", 6, 0)},
            ),
            (8, "Note", ["hello"], {}),
        )
    )
    assert read == {"3": {"width": 64, "height": 8, "batch_size": 1, "color": 0}, "7": {"destination": Link("3", 0)}}


def test_nested_subgraphs_expand_with_their_promoted_values():
    wires = {"image": ("IMAGE", -10, 0), "width": ("INT", -10, 1)}
    definitions = [
        subgraph("outer", (5, "inner", [16], wires)),
        subgraph("inner", (7, "ImageScale", ["area", 1, 2], wires)),
    ]
    read = inputs_of(
        sheet(
            (1, "EmptyImage", [], {}),
            (2, "outer", [32], {"image": ("IMAGE", 1, 0)}),
            (3, "inner", [], {"image": ("IMAGE", 2, 0)}),
            definitions={"subgraphs": definitions},
        )
    )
    assert read["2:5:7"] == {"image": Link("1", 0), "upscale_method": "area", "width": 32, "height": 2}
    assert read["3:7"] == {"image": Link("2:5:7", 0), "upscale_method": "area", "width": 1, "height": 2}


def test_a_subgraph_inside_itself_is_refused():
    with pytest.raises(InvalidWorkflow, match="expands to over"):
        inputs_of(sheet((1, "loop", [], {}), definitions={"subgraphs": [subgraph("loop", (1, "loop", [], {}))]}))


def test_a_group_node_expands():
    member = {"inputs": [{"name": "image", "type": "IMAGE"}], "outputs": [{"type": "IMAGE"}]}
    group = {
        "nodes": [{"type": "ImageScaleBy", "widgets_values": ["area", 1], **member}, {"type": "ImageInvert", **member}],
        "links": [[None, 0, 0, 0, 9, "IMAGE"], [0, 0, 1, 0, 8, "IMAGE"]],
        "external": [],
    }
    boxes = (1, "EmptyImage", [], {}), (2, "workflow>Both", ["bicubic", 3], {"image": ("IMAGE", 1, 0)})
    read = inputs_of(
        sheet(*boxes, (3, "PreviewImage", [], {"images": ("IMAGE", 2, 0)}), extra={"groupNodes": {"Both": group}})
    )
    assert read["2:0"] == {"upscale_method": "bicubic", "scale_by": 3, "image": Link("1", 0)}
    assert (read["2:1"], read["3"]) == ({"image": Link("2:0", 0)}, {"images": Link("2:1", 0)})


def test_choices_and_file_names_follow_the_seed():
    document = sheet(
        (1, "CLIPTextEncode", ["a {red|{pale|dark} blue} fox // or a cat"], {}),
        (2, "KSampler", [5], {}, {"title": "Main"}),
        (3, "SaveImage", ["%Main.seed%_%year%"], {}),
    )
    runs = [inputs_of(document, **{"2.seed": seed}) for seed in range(30)]
    assert {run["1"]["text"] for run in runs} == {"a red fox ", "a pale blue fox ", "a dark blue fox "}
    assert runs[7] == inputs_of(document, **{"2.seed": 7})
    assert runs[7]["3"]["filename_prefix"] == "7_%year%"


@given(st.text("ab{|}\\", max_size=30))
def test_escaped_or_unclosed_braces_stay_as_text(text):
    text = text.replace("\\", "")
    assert chosen("".join(f"\\{c}" if c in "{|}" else c for c in text), random.Random(0)) == text
    assert chosen(text.replace("}", ""), random.Random(0)) == text.replace("}", "")


def test_unknown_nodes_are_listed_together_and_survive_conversion(session, tmp_path, capsys):
    document = sheet((1, "Exotic", [3, "x"], {}), (2, "Stranger", [], {"image": ("IMAGE", 1, 0)}))
    with pytest.raises(InvalidWorkflow, match=r"(?s)Exotic.*Stranger"):
        session.validate(document)
    (path := tmp_path / "file.json").write_text(json.dumps(document))
    for to in ("native", "api"):
        assert main(["convert", str(path), "--to", to]) == 0
        path.write_text(capsys.readouterr().out)
    assert inputs_of(json.loads(path.read_text())) == {
        "1": {"widget 0": 3, "widget 1": "x"},
        "2": {"image": Link("1", 0)},
    }


@pytest.mark.parametrize("name", ["png", "webp", "jpeg"])
def test_a_saved_picture_runs_as_a_workflow(session, name):
    (first,) = session.run(plain(77), **{"save.format": name})
    (again,) = session.run(*session.settings.output.iterdir())
    assert again.tobytes() == first.tobytes()


@pytest.mark.parametrize("spelling", [float, str])
def test_ids_and_modes_mean_the_same_however_they_are_written(spelling):
    document = sheet(
        (1, "EmptyImage", [], {}),
        (2, "ImageInvert", [], {"image": ("IMAGE", 1, 0)}, {"mode": 4}),
        (3, "PreviewImage", [], {"images": ("IMAGE", 2, 0)}),
    )
    document["nodes"] = json.loads(json.dumps(document["nodes"]), parse_int=spelling)
    assert inputs_of(document) == {"1": {}, "3": {"images": Link("1", 0)}}
