"""Each limit refuses in words, within a cap on memory and time. benchmarks/growth.py measures what lies below them."""

import json
import struct

import numpy as np
import pytest
import torch
from caps import capped
from documents import native, sheet
from helpers import SMALL, TXT2IMG, api, plain
from mutations import write_hollow
from PIL import Image

from latentloom import InvalidWorkflow, LatentloomError, Session
from latentloom.diffusion import checkpoint, tokens
from latentloom.diffusion.header import read_shapes
from latentloom.diffusion.prompt import Span
from latentloom.diffusion.values import ModelError, WeightsFile
from latentloom.engine import formats, limits, pictures, sweeps
from latentloom.engine.errors import BadValue
from latentloom.engine.inputs import Number
from latentloom.nodes import BUILT_IN

LONG = "a" * limits.TEXT_CHARACTERS
TEXT = {"type": "CLIPTextEncode", "inputs": {"text": LONG}}


def many(count, node):
    return dict.fromkeys(map(str, range(count)), node)


def using(workflow, **more):
    return {"type": "Workflow", "workflow": workflow, **more}


def nested(depth):
    return native({"a": using(nested(depth - 1))}) if depth else plain()


def instances(count, *boxes, kind="inner"):
    inner = sheet(*boxes, id="inner")
    extra = {"groupNodes": {"inner": inner | {"external": []}}}
    return sheet(*((i, kind, [], {}) for i in range(count)), definitions={"subgraphs": [inner]}, extra=extra)


def doubling_subgraphs():
    levels = [sheet((1, f"{i + 1}", [], {}), (2, f"{i + 1}", [], {}), id=f"{i}") for i in range(40)]
    return sheet((1, "0", [], {}), definitions={"subgraphs": levels})


def prompts_fed(count):
    return [(i + 1, "CLIPTextEncode", [], {"text": ("STRING", 0, 0)}) for i in range(count)]


def fanned_out(count):
    return native(many(count, {"type": "CLIPTextEncode"}), inputs={"prompt": [f"{i}.text" for i in range(count)]})


def far_outputs(count):
    links = {f"in{i}": {"from": str(i), "output": 999} for i in range(count)}
    return native(many(count, {"type": "Unknown"}) | {"last": {"type": "Unknown", "inputs": links}})


TOKENS = {"type": "SaveImage", "inputs": {"filename_prefix": "%t.text%" * 12_000}}
WORKFLOWS = {
    "nodes": (lambda: native(many(limits.NODES + 1, {})), "the limit is 50,000"),
    "nested workflows": (lambda: nested(limits.NESTED_WORKFLOWS + 1), "nested over 16 deep"),
    "subgraphs that double": (doubling_subgraphs, "expands to over"),
    "a subgraph's text": (lambda: instances(20_000, (1, "CLIPTextEncode", [LONG], {})), "limit of 32 MB"),
    "a group node's text": (lambda: instances(20_000, (1, "Any", [LONG], {}), kind="workflow>inner"), "limit of 32 MB"),
    "a primitive's text": (lambda: sheet((0, "PrimitiveNode", [LONG], {}), *prompts_fed(10_000)), "limit of 32 MB"),
    "a named input's text": (lambda: native({"a": using(fanned_out(10_000), inputs={"prompt": LONG})}), "of 32 MB"),
    "a nested workflow's id": (lambda: native({LONG: using(fanned_out(10_000))}), "limit of 32 MB"),
    "a nested file's text": (lambda: native(many(20_000, using("text.json"))), "limit of 32 MB"),
    "file-name tokens": (lambda: native(many(300, TOKENS) | {"t": TEXT}), "limit of 32 MB"),
    "an unknown node's outputs": (lambda: far_outputs(10_000), "over 100,000 outputs"),
}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_that_is_too_large_or_grows_so(tmp_path, name):
    make, words = WORKFLOWS[name]
    (tmp_path / "text.json").write_text(json.dumps(native({"a": TEXT})))
    document = make()
    with capped(), pytest.raises(InvalidWorkflow, match=words):
        graph = formats.read(document, BUILT_IN, tmp_path)
        for to in formats.WRITERS:
            json.dumps(formats.write(graph, BUILT_IN, to))


def test_a_huge_file_is_not_read(session, tmp_path):
    with (path := tmp_path / "huge").open("wb") as file:
        file.write(b'{"nodes": ' + b" " * 99)
        file.truncate(2 << 30)
    for attempt in (lambda: session.validate(path), lambda: session.cells(plain(), {}, {}, path)):
        with capped(), pytest.raises(InvalidWorkflow, match="larger than the limit of 32 MB"):
            attempt()


def test_only_so_many_problems_are_reported(session):
    for workflow, inputs in ((native(many(2000, {"type": "SaveImage"})), {}), (plain(), many(2000, 1))):
        with capped(), pytest.raises(InvalidWorkflow) as caught:
            session.validate(workflow, inputs)
        assert limits.PROBLEMS_REPORTED <= len(caught.value.problems) <= limits.PROBLEMS_REPORTED + 1


@pytest.mark.parametrize(
    ("workflow", "over", "words"),
    [
        (plain(), {"blank.width": "1..101", "blank.height": "1..100"}, "from 1 to 10,000 cells"),
        (plain(prefix=LONG), {"blank.color": "1..10000"}, "limit of 256 MB"),
        (fanned_out(100), {"prompt": [LONG] * 100}, "limit of 256 MB"),
    ],
    ids=["cells", "workflow", "values"],
)
def test_a_sweep_that_is_too_large(session, workflow, over, words):
    with capped(), pytest.raises(InvalidWorkflow, match=words):
        session.cells(workflow, {}, over, None)


def test_too_many_rows_or_ranges(session, tmp_path):
    (path := tmp_path / "rows.csv").write_text("blank.color\n" + "1\n" * 10_000_000)
    for attempt in (lambda: session.cells(plain(), {}, {}, path), lambda: sweeps.axes_of(many(100_000, "1..10000"))):
        with capped(), pytest.raises(InvalidWorkflow, match="from 1 to 10,000 cells"):
            attempt()


def test_every_number_that_a_node_takes_has_bounds():
    kinds = {
        (name, key): one.kind
        for name, node_type in BUILT_IN.items()
        for key, one in node_type.inputs.items()
        if isinstance(one.kind, Number) and name != "PrimitiveFloat"  # which is checked by each node that it feeds
    }
    assert [place for place, kind in kinds.items() if not np.isfinite(float(kind.max - kind.min))] == []
    for kind in kinds.values():
        for value in (kind.min - 1, kind.max + 1):
            with pytest.raises(BadValue, match=r"minimum|maximum"):
                kind.coerce(value, None)


WIDE, TALL = (
    ("EmptyImage", {"width": 16384, "height": 1}),
    ("EmptyImage", {"width": 1, "height": 1, "batch_size": 4096}),
)
THIN = ("EmptyLatentImage", {"width": 16, "height": 16, "batch_size": 4096})


@pytest.mark.parametrize(
    ("source", "kind", "inputs"),
    [
        (("PrimitiveInt", {"value": 4096}), "EmptyImage", {"batch_size": ["a", 0]}),
        (("PrimitiveInt", {"value": 4096}), "EmptyLatentImage", {"batch_size": ["a", 0]}),
        (WIDE, "ImageScale", {"image": ["a", 0], "width": 0, "height": 16384}),
        (TALL, "ImageScaleToTotalPixels", {"image": ["a", 0]}),
        (TALL, "ImagePadForOutpaint", {"image": ["a", 0], "left": 16384, "top": 16384}),
        (THIN, "LatentUpscale", {"samples": ["a", 0]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_computed_size_is_held_to_the_limit(session, source, kind, inputs):
    saver = ("SaveLatent", {"samples": ["b", 0]}) if "Latent" in kind else ("SaveImage", {"images": ["b", 0]})
    with capped(), pytest.raises(LatentloomError, match=r"node b .*limit of 268,435,456 pixels"):
        session.run(api(a=source, b=(kind, inputs), c=saver))


@pytest.mark.parametrize(
    ("kind", "names", "words"),
    [
        ("ConditioningCombine", ("conditioning_1", "conditioning_2"), "1,000 prompts"),
        ("ConditioningConcat", ("conditioning_to", "conditioning_from"), "100,000 tokens"),
    ],
)
def test_prompts_that_double(session, kind, names, words):
    workflow = json.loads(TXT2IMG.read_bytes())
    nodes = workflow["nodes"]
    nodes |= {str(i + 1): {"type": kind, "inputs": {key: {"from": str(i)} for key in names}} for i in range(40)}
    nodes["0"], nodes["sampler"]["inputs"]["positive"] = nodes["positive"], {"from": "40"}
    with capped(4000), pytest.raises(LatentloomError, match=f"limit of {words}"):
        session.run(workflow, **SMALL)


def test_an_embedding_that_is_named_over_and_over(models, tmp_path):
    _, clip, _ = checkpoint.describe(models / "checkpoints" / "tiny.safetensors")
    spans = [Span(str(write_hollow({"emb_params": (5000, 64)}, tmp_path / "a")), 1, is_embedding=True)] * 8000
    with capped(), pytest.raises(ValueError, match="limit of 100,000 tokens"):
        tokens.tokenized(clip, lambda encoder: spans)


def gif(side, frames):
    frame = b"," + struct.pack("<4HB", 0, 0, 1, 1, 0) + b"\x02\x02\x44\x01\0"
    return b"GIF89a" + struct.pack("<2H3B", side, side, 0x80, 0, 0) + bytes(6) + frame * frames + b";"


def tiff(*sides):
    """Its pages all point at the same few pixels."""
    data = [b"II*\0" + struct.pack("<I", 8)]
    for page, side in enumerate(sides, 1):
        tags = {256: side, 257: side, 258: 8, 262: 1, 273: 0, 279: 1}
        entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
        data.append(struct.pack("<H", 6) + entries + struct.pack("<I", 8 + 78 * page if page < len(sides) else 0))
    return b"".join(data)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: gif(20_000, 1), "too large"),
        (lambda: gif(8000, 5), "limit of 268,435,456 pixels"),
        (lambda: gif(1, limits.FRAMES + 1), "limit of 4,096 frames"),
        (lambda: tiff(*[1] * 100_000), "limit of 4,096 frames"),
        (lambda: tiff(1, 9000), "differ in size"),
    ],
)
def test_a_small_file_of_many_pixels(tmp_path, make, words):
    (path := tmp_path / "a").write_bytes(make())
    with capped(), pytest.raises(ValueError, match=words):
        pictures.read(path)


def test_as_many_frames_as_the_limit_are_read(tmp_path):
    (path := tmp_path / "a").write_bytes(gif(1, limits.FRAMES))
    assert len(pictures.read(path)) == limits.FRAMES


def test_a_caption_that_is_too_long(session, tmp_path):
    (folder := tmp_path / "set").mkdir()
    Image.new("RGB", (64, 64)).save(folder / "a.png")
    (folder / "a.txt").write_text("a" * (limits.CAPTION_CHARACTERS + 1))
    with capped(), pytest.raises(LatentloomError, match="limit of 5,000 characters"):
        session.run(TXT2IMG.with_name("train-lora.json"), checkpoint="tiny.safetensors", dataset=folder, prompt="a")


def test_too_many_workers(tmp_path):
    with capped(), pytest.raises(LatentloomError, match="limit is 256 workers"):
        Session(data=tmp_path, workers=limits.LOCAL_WORKERS + 1).run(plain())


def repeating_pickle(path):
    contents = torch.ones(1)
    for _ in range(3):
        contents = many(2000, contents)
    torch.save(contents, path)


def endless_gguf(path):
    path.write_bytes(b"GGUF" + struct.pack("<IQQQ1sIIQ", 3, 0, 1, 1, b"a", 9, 0, 2**60))


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: write_hollow(many(100_001, ()), path), "limit of 100,000 tensors"),
        (repeating_pickle, "limit of 100,000 tensors"),
        (lambda path: torch.save({"emb_params": torch.ones(1).expand(10**9, 64)}, path), "not hold emb_params"),
        (endless_gguf, "its header has no end"),
    ],
)
def test_a_small_header_that_stands_for_much(tmp_path, write, words):
    write(path := tmp_path / "a")
    with capped(), pytest.raises(ModelError, match=words):
        read_shapes(WeightsFile.at(path))


def test_a_network_of_too_many_layers(tmp_path):
    blocks = {f"model.diffusion_model.input_blocks.{i}.0.op.weight": () for i in range(30_000)}
    (tmp_path / "unet").mkdir()
    write_hollow({}, tmp_path / "unet" / "model.safetensors")
    (tmp_path / "unet" / "config.json").write_text('{"cross_attention_dim": 64, "layers_per_block": [1, 1000000000]}')
    for path in (write_hollow(blocks, tmp_path / "a"), tmp_path):
        with capped(), pytest.raises(ModelError, match="limit of 256"):
            checkpoint.describe(path)
