"""What ten times the input costs, in processor time, for each way in which an input can be large.

    python benchmarks/growth.py [WORD ...]      the cases whose names hold one of the words

It fails if a ratio is nearer to 100 than to 10.
"""

import gc
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from latentloom import InvalidWorkflow, Session
from latentloom.diffusion import checkpoint, header, prompt
from latentloom.diffusion.tokenizer import token_ids
from latentloom.diffusion.values import ModelError, WeightsFile
from latentloom.engine import formats, grids, pictures, rows, sweeps, templates
from latentloom.engine.keys import compute_keys
from latentloom.engine.validation import validate
from latentloom.wiring import make_folders

WORST_RATIO = 10**1.5
Work = Callable[[], object]
Case = Callable[[int, Path], Work]
Json = dict[str, Any]
Box = tuple[int, str, list[Any], dict[str, tuple[int, int]]]  # id, type, values, {input: (source, slot)}
CASES: dict[str, tuple[Case, int]] = {}


def case(size: int) -> Callable[[Case], object]:
    """Its function is given a size and an empty folder, and returns the work to measure."""
    return lambda function: CASES.setdefault(function.__name__.replace("_", " "), (function, size))


def opening(document: Json, folder: Path, values: Json | None = None) -> Work:
    """Read, write in every format, check and key. A refusal is a result too."""
    session, data = Session(data=folder), json.dumps(document).encode()
    folders = make_folders(session.settings)

    def work() -> None:
        graph = formats.read_bytes(data, "the file", session.registry)
        for to in formats.WRITERS:
            formats.write(graph, session.registry, to)
        with suppress(InvalidWorkflow):
            compute_keys(validate(graph.with_values(values or {}), session.registry, folders), {}, "")

    return work


def native(nodes: Json, **more: object) -> Json:
    return {"latentloom": 1, "nodes": nodes, **more}


def node(kind: str, mode: str | None = None, **inputs: object) -> Json:
    return {"type": kind, "inputs": inputs} | ({"mode": mode} if mode else {})


def chain_of(count: int, mode: str | None = None) -> Json:
    inverts = {f"n{i + 1}": node("ImageInvert", mode, image={"from": f"n{i}"}) for i in range(count)}
    return {"n0": node("EmptyImage"), **inverts, "save": node("SaveImage", images={"from": f"n{count}"})}


def savers(count: int, source: str = "n0", **inputs: object) -> Json:
    return {f"s{i}": node("SaveImage", images={"from": source}, **inputs) for i in range(count)}


def sheet(boxes: list[Box], **more: object) -> Json:
    """ComfyUI's editor file."""
    nodes, links = [], []
    for key, kind, values, wires in boxes:
        inputs = [{"name": name, "type": "*", "link": len(links) + place} for place, name in enumerate(wires)]
        links += [[slot["link"], *wires[slot["name"]], key, place, "*"] for place, slot in enumerate(inputs)]
        nodes.append({"id": key, "type": kind, "widgets_values": values, "inputs": inputs})
    return {"nodes": nodes, "links": links, **more}


def reroutes_from(source: int, count: int) -> list[Box]:
    return [(i, "Reroute", [], {"": (i - 1 if i > 1 else source, 0)}) for i in range(1, count + 1)]


@case(500)
def chain(size: int, folder: Path) -> Work:
    return opening(native(chain_of(size)), folder)


@case(500)
def fan(size: int, folder: Path) -> Work:
    return opening(native({"n0": node("EmptyImage"), **savers(size)}), folder)


@case(300)
def fan_behind_bypassed_chain(size: int, folder: Path) -> Work:
    return opening(native(chain_of(size, "bypassed") | savers(size, f"n{size}")), folder)


@case(300)
def fan_behind_wide_bypassed_node(size: int, folder: Path) -> Work:
    wide = node("Unknown", "bypassed", **{f"in{i}": {"from": "n0"} for i in range(size)})
    wide["foreign"] = {"outputs": [{"name": f"out{i}", "type": "IMAGE"} for i in range(size)]}
    fan = {f"s{i}": node("SaveImage", images={"from": "wide", "output": f"out{i % 1000}"}) for i in range(size)}
    return opening(native({"n0": node("EmptyImage"), "wide": wide, **fan}), folder)


@case(200)
def nested_workflows(size: int, folder: Path) -> Work:
    inner = native(chain_of(1), inputs={"image": "n1.image"}, outputs={"image": "save"})
    uses = {f"n{i + 1}": node("Workflow", image={"from": f"n{i}"}) | {"workflow": inner} for i in range(size)}
    return opening(native(chain_of(size) | uses), folder)


@case(200)
def fan_behind_workflows_that_hand_on(size: int, folder: Path) -> Work:
    inner = native({"save": node("SaveImage")}, inputs={"image": "save.images"}, outputs={"image": "save"})
    uses = {f"n{i + 1}": node("Workflow", image={"from": f"n{i}"}) | {"workflow": inner} for i in range(size)}
    return opening(native(chain_of(size) | uses | savers(size, f"n{size}")), folder)


@case(500)
def values_by_title(size: int, folder: Path) -> Work:
    nodes = {f"n{i}": node("EmptyImage") | {"title": f"t{i}"} for i in range(size)}
    return opening(native(nodes), folder, {f"t{i}.width": 8 for i in range(size)})


@case(3000)
def values_on_one_node(size: int, folder: Path) -> Work:
    return opening(native(chain_of(1)), folder, {f"n0.input{i}": 8 for i in range(size)})


@case(200)
def unknown_values(size: int, folder: Path) -> Work:
    return opening(native(chain_of(size)), folder, {f"x{i}.width": 8 for i in range(size)})


@case(200)
def unknown_file_name_tokens(size: int, folder: Path) -> Work:
    return opening(native({"n0": node("EmptyImage"), **savers(size, filename_prefix="%nothing.width%")}), folder)


@case(100)
def moved_models(size: int, folder: Path) -> Work:
    (place := folder / "models" / "vae" / "elsewhere").mkdir(parents=True)
    for i in range(size):
        (place / f"{i}.safetensors").touch()
    return opening(native({str(i): node("VAELoader", vae_name=f"{i}.safetensors") for i in range(size)}), folder)


@case(500)
def fan_behind_reroutes(size: int, folder: Path) -> Work:
    fan = [(size + 1 + i, "PreviewImage", [], {"images": (size, 0)}) for i in range(size)]
    return opening(sheet([(0, "EmptyImage", [], {}), *reroutes_from(0, size), *fan]), folder)


@case(200)
def fan_behind_a_promoted_value(size: int, folder: Path) -> Work:
    fan = [(size + 1 + i, "EmptyImage", [], {"width": (size, 0)}) for i in range(size)]
    inner = sheet([*reroutes_from(-10, size), *fan], id="inner", inputs=[{"name": "width", "type": "INT"}])
    return opening(sheet([(1, "inner", [8], {})], definitions={"subgraphs": [inner]}), folder)


@case(500)
def subgraph_instances(size: int, folder: Path) -> Work:
    inner = sheet([(1, "ImageInvert", [], {"image": (-10, 0)})], id="inner", inputs=[{"name": "image"}])
    inner["links"].append([9, 1, 0, -20, 0])
    uses = [(i + 1, "inner", [], {"image": (i, 0)}) for i in range(size)]
    return opening(sheet([(0, "EmptyImage", [], {}), *uses], definitions={"subgraphs": [inner]}), folder)


@case(1000)
def subgraph_inputs(size: int, folder: Path) -> Work:
    boxes = [(i, "PreviewImage", [], {"images": (-10, i)}) for i in range(size)]
    inner = sheet(boxes, id="inner", inputs=[{"name": f"in{i}"} for i in range(size)])
    use = (1, "inner", [], {f"in{i}": (0, 0) for i in range(size)})
    return opening(sheet([(0, "EmptyImage", [], {}), use], definitions={"subgraphs": [inner]}), folder)


@case(500)
def group_node_members(size: int, folder: Path) -> Work:
    group = {"nodes": [{"type": "EmptyImage"}] * size, "links": [], "external": []}
    return opening(sheet([(1, "workflow>all", [8] * 4 * size, {})], extra={"groupNodes": {"all": group}}), folder)


@case(1000)
def groups_and_notes(size: int, folder: Path) -> Work:
    notes = [(i, "Note", ["text"], {}) for i in range(size)]
    document = sheet(notes, groups=[{"title": "group", "bounding": [0, 0, 9, 9]}] * size)
    return opening(document | {"nodes": [note | {"pos": [0, 0]} for note in document["nodes"]]}, folder)


@case(500)
def primitives_and_their_tokens(size: int, folder: Path) -> Work:
    boxes = [(i, "PrimitiveNode", [8], {}) for i in range(size)]
    boxes += [(size + i, "SaveImage", ["%nothing.value%"], {"quality": (i, 0)}) for i in range(size)]
    return opening(sheet(boxes), folder)


@case(10_000)
def prompt_weights(size: int, folder: Path) -> Work:
    text = "((a fox:1.2), \\(x\\) " * (size // 40) + "(" * 30 + "a " * (size // 5) + ")" * 30
    return lambda: [token_ids(span.text) for span in prompt.parse(text)]


@case(10_000)
def prompt_of_one_word(size: int, folder: Path) -> Work:
    return lambda: token_ids("ab" * (size // 2))


@case(10_000)
def prompt_choices(size: int, folder: Path) -> Work:
    return lambda: templates.chosen("{x" * (size // 4) + "/*a*/" * (size // 20) + "}" * (size // 4), random.Random(0))


@case(200)
def sweep_cells(size: int, folder: Path) -> Work:
    session = Session(data=folder)
    return lambda: sweeps.running_order(session.cells(native(chain_of(3)), {}, {"n0.color": f"1..{size}"}, None)[1])


@case(200)
def table_rows(size: int, folder: Path) -> Work:
    (path := folder / "rows.csv").write_text("n0.color,n0.width\n" + "1,8\n" * size)
    session = Session(data=folder)
    return lambda: session.cells(native(chain_of(3)), {}, {}, path)


@case(500)
def table_rows_and_columns(size: int, folder: Path) -> Work:
    (path := folder / "rows.csv").write_text("seed" + "," * size + "\n1" * size)
    return lambda: rows.read(path)


@case(30)
def grid_cells(size: int, folder: Path) -> Work:
    Image.new("RGB", (64, 64)).save(path := folder / "a.png")
    return lambda: grids.grid({"seed": range(size)}, [{"seed": seed} for seed in range(size)], [path] * size)


def animation(size: int, path: Path) -> Work:
    first, *rest = (Image.new("L", (8, 8), i % 2 * 255) for i in range(size))
    first.save(path, save_all=True, append_images=rest)
    return lambda: pictures.read(path)


@case(300)
def gif_frames(size: int, folder: Path) -> Work:
    return animation(size, folder / "a.gif")


@case(300)
def webp_frames(size: int, folder: Path) -> Work:
    return animation(size, folder / "a.webp")


@case(100)
def tiff_pages(size: int, folder: Path) -> Work:
    return animation(size, folder / "a.tiff")


def describing(path: Path) -> Work:
    def work() -> None:
        path.touch()  # or its header would be remembered
        header.read_shapes(WeightsFile.at(path))
        with suppress(ModelError):
            checkpoint.check(path)

    return work


@case(1000)
def safetensors_keys(size: int, folder: Path) -> Work:
    tensors = {f"model.diffusion_model.input_blocks.{i}.0.op.weight": np.ones(1) for i in range(size)}
    save_file(tensors, folder / "a.safetensors")
    return describing(folder / "a.safetensors")


@case(15_000)
def gguf_vocabulary(size: int, folder: Path) -> Work:
    writer = gguf.GGUFWriter(folder / "a.gguf", "qwen3")
    writer.add_token_list([str(i) for i in range(size)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return describing(folder / "a.gguf")


def seconds(function: Case, size: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        work, times = function(size, Path(folder)), []
        while len(times) < 3 and sum(times) < 2:
            gc.collect()
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return min(times)


def main(words: list[str]) -> int:
    gc.disable()  # its passes come at thresholds, which blur the ratios
    ratios = []
    print(f"{'':36}{'size':>8}{'seconds':>10}{'at 10×':>10}{'ratio':>8}")
    for name, (function, size) in CASES.items():
        if not words or any(word in name for word in words):
            small, large = seconds(function, size), seconds(function, 10 * size)
            ratios.append(large / small)
            print(f"{name:36}{size:8,}{small:10.3f}{large:10.3f}{ratios[-1]:8.1f}", flush=True)
    return int(max(ratios) > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
