"""Workflow files: any accepted one in, one Graph out; and the reverse."""

import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from latentloom.engine import limits, pictures
from latentloom.engine.errors import BadValue, InvalidWorkflow, LatentloomError, brief, malformed
from latentloom.engine.folders import inside
from latentloom.engine.formats import comfy_api, native, strict_json
from latentloom.engine.formats.comfy_editor import reader, writer
from latentloom.engine.graph import Graph
from latentloom.engine.node import Registry
from latentloom.engine.templates import with_parsed_values
from latentloom.engine.validation import Program

PICTURE_MAGIC = (b"\x89PNG", b"RIFF", b"\xff\xd8\xff")
WRITERS: dict[str, Callable[[Graph, Registry], dict[str, Any]]] = {
    "api": comfy_api.write_unchecked,
    "comfy": writer.write,
    "native": lambda graph, registry: native.write(graph),
}


def write(graph: Graph, registry: Registry, to: str) -> dict[str, Any]:
    return WRITERS[to](with_parsed_values(graph, registry), registry)


def read_file(path: Path, registry: Registry) -> Graph:
    return _Reader(registry).file(path)


def read_bytes(data: bytes, source: str, registry: Registry, folder: Path | None = None) -> Graph:
    return _Reader(registry).data(data, io.BytesIO(data), source, folder)


def read(document: object, registry: Registry, folder: Path | None = None) -> Graph:
    """`folder` holds the workflows that this one may use as nodes."""
    return _Reader(registry).document(document, folder)


class _Reader:
    def __init__(self, registry: Registry) -> None:
        self.registry, self.depth = registry, 0
        self.files: dict[Path, Graph] = {}

    def file(self, path: Path) -> Graph:
        if path not in self.files:
            try:
                with path.open("rb") as file:
                    start = file.read(limits.WORKFLOW_BYTES + 1)
            except OSError as error:
                raise LatentloomError(f"cannot read {path}: {error.strerror}") from None
            self.files[path] = self.data(start, path, str(path), path.parent)
        return self.files[path]

    def data(self, start: bytes, whole: Path | io.BytesIO, source: str, folder: Path | None) -> Graph:
        if not start.startswith(PICTURE_MAGIC):
            return self.document(_json_in(start, source), folder)
        try:
            texts = {name.lower(): text for name, text in pictures.text_in(whole).items()}
        except ValueError as error:
            raise malformed(str(error)) from None

        def embedded(name: str) -> Graph:
            return self.document(strict_json.parse(texts[name].encode(), source), folder)

        # The API form comes before the editor's, because it has the values that really ran.
        if not (name := next((name for name in (native.VERSION_KEY, "prompt", "workflow") if name in texts), None)):
            raise malformed(f"{source} holds no workflow; many sites and editors remove it")
        graph = embedded(name)
        if name == "prompt" and "workflow" in texts:
            with suppress(InvalidWorkflow):
                graph = _as_drawn(graph, embedded("workflow"))
        return graph

    def document(self, document: object, folder: Path | None) -> Graph:
        if not isinstance(document, Mapping):
            raise malformed("a workflow is a JSON object")
        if native.VERSION_KEY in document:
            return self.with_sound_outputs(native.read(document, lambda workflow: self.nested(workflow, folder)))
        if isinstance(document.get("nodes"), list):
            return self.with_sound_outputs(reader.read(document, self.registry))
        if isinstance(nodes := document.get("nodes"), Mapping) and "class_type" not in nodes:
            raise malformed(f'the workflow lacks its format version: add "{native.VERSION_KEY}": {native.VERSION}')
        # A saved request body holds the graph under "prompt".
        if isinstance(inner := document.get("prompt"), Mapping) and "class_type" not in inner:
            document = inner
        return comfy_api.read(document, self.registry)

    def with_sound_outputs(self, graph: Graph) -> Graph:
        names: dict[object, str] = {}
        for name, of in graph.outputs.items():
            if isinstance(of, str) and names.setdefault(of, name) != name:
                raise malformed(f"the outputs {names[of]} and {name} are the same node; keep one")
            if isinstance(of, str) and (kind := self.registry.get(graph.nodes[of].type)) and not kind.is_output:
                advice = f'name a node that saves, or write {{"from": "{of}"}} if it is for another workflow'
                raise malformed(f"the output {name} is node {of}, which is not an output node; {advice}")
        return graph

    def nested(self, workflow: object, folder: Path | None) -> Graph:
        self.depth += 1
        try:
            if self.depth > limits.NESTED_WORKFLOWS:
                raise malformed(f"workflows are nested over {limits.NESTED_WORKFLOWS} deep; does one use itself?")
            if not isinstance(workflow, str):
                return self.document(workflow, folder)
            if folder is None or not (path := inside(folder, workflow)).is_file():
                raise malformed(f"there is no workflow {brief(workflow)} in {folder or 'reach; put it in whole'}")
            return self.file(path)
        except BadValue as error:
            raise malformed(str(error)) from None
        finally:
            self.depth -= 1


def _json_in(data: bytes, source: str) -> object:
    try:
        return strict_json.parse(data, source)
    except InvalidWorkflow:
        if b"\0" in data[:64] and b"{" not in data[:8]:  # binary, and not JSON in UTF-16
            raise malformed(f"{source} is not a workflow: that is JSON, or a PNG, JPEG or WebP that holds it") from None
        raise


def _as_drawn(graph: Graph, drawn: Graph) -> Graph:
    """What ran, with the positions, notes, sockets and idle nodes of the editor's version."""
    nodes = {key: node for key, node in drawn.nodes.items() if node.mode} | {
        key: replace(node, foreign=drawn.nodes[key].foreign) if key in drawn.nodes else node
        for key, node in graph.nodes.items()
    }
    inputs = {name: to for name, to in drawn.inputs.items() if all(target.node in nodes for target in to)}
    return replace(graph, nodes=nodes, inputs=inputs, layout=drawn.layout)


def is_comfy_api(document: Mapping[str, object]) -> bool:
    return all(isinstance(node, Mapping) and "class_type" in node for node in document.values())


def metadata(program: Program, extra: Mapping[str, object], graph: Graph | None = None) -> dict[str, str]:
    """The text that a saved file carries: our workflow, the same for ComfyUI, and what the client asked to add."""
    documents = {**extra, "prompt": comfy_api.write(program), native.VERSION_KEY: native.write(graph or program.graph)}
    return {name: json.dumps(document) for name, document in documents.items()}
