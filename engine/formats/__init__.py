"""Workflow files: any accepted one in, one Graph out."""

import json
from collections.abc import Mapping
from pathlib import Path

from latentloom.engine import limits, pictures
from latentloom.engine.errors import LatentloomError, malformed
from latentloom.engine.formats import comfy_api, comfy_editor, native, strict_json
from latentloom.engine.graph import Graph
from latentloom.engine.node import Registry
from latentloom.engine.validation import Program

PICTURE_MAGIC = (b"\x89PNG", b"RIFF", b"\xff\xd8\xff")


def read_file(path: Path, registry: Registry) -> Graph:
    try:
        with path.open("rb") as file:
            data = file.read(limits.WORKFLOW_BYTES + 1)
    except OSError as error:
        raise LatentloomError(f"cannot read {path}: {error.strerror}") from None
    if data.startswith(PICTURE_MAGIC):
        data = _embedded(path)
    return read(strict_json.parse(data, str(path)), registry)


def read(document: object, registry: Registry) -> Graph:
    if not isinstance(document, Mapping):
        raise malformed("a workflow is a JSON object")
    if native.VERSION_KEY in document:
        return native.read(document)
    if isinstance(document.get("nodes"), list):
        return comfy_editor.read(document, registry)
    if isinstance(nodes := document.get("nodes"), Mapping) and "class_type" not in nodes:
        raise malformed(f'the workflow lacks its format version: add "{native.VERSION_KEY}": {native.VERSION}')
    # A saved request body holds the graph under "prompt".
    if isinstance(inner := document.get("prompt"), Mapping) and "class_type" not in inner:
        document = inner
    return comfy_api.read(document, registry)


def is_comfy_api(document: Mapping[str, object]) -> bool:
    return all(isinstance(node, Mapping) and "class_type" in node for node in document.values())


def _embedded(path: Path) -> bytes:
    """The API form comes before the editor's, because it has the values that really ran."""
    try:
        texts = {name.lower(): text for name, text in pictures.text_in(path).items()}
    except ValueError as error:
        raise LatentloomError(str(error)) from None
    for name in (native.VERSION_KEY, "prompt", "workflow"):
        if name in texts:
            return texts[name].encode()
    raise malformed(f"{path} holds no workflow; many sites and editors remove it")


def metadata(program: Program, extra: Mapping[str, object]) -> dict[str, str]:
    """The text that a saved file carries: our workflow, the same for ComfyUI, and what the client asked to add."""
    documents = {**extra, "prompt": comfy_api.write(program), native.VERSION_KEY: native.write(program.graph)}
    return {name: json.dumps(document) for name, document in documents.items()}
