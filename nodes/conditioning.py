"""Prompts."""

from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Annotated

from latentloom.diffusion import prompt
from latentloom.diffusion.values import Clip, Conditioning
from latentloom.engine.context import Context
from latentloom.engine.errors import BadValue
from latentloom.engine.folders import Folders
from latentloom.engine.inputs import TextNamingFiles
from latentloom.engine.node import node
from latentloom.nodes.runtime import Runtime


def embedding_finder(folders: Folders) -> Callable[[str], Path]:
    """Prompts may leave out an embedding's suffix and its subfolder."""
    files = cache(lambda: [PurePosixPath(name) for name in folders.names("embeddings")])

    @cache
    def find(name: str) -> Path:
        wanted = "/" + name.replace("\\", "/")
        spellings = {str(file): (f"/{file}", f"/{file.with_suffix('')}") for file in files()}
        exact = [file for file, forms in spellings.items() if wanted in forms]
        matches = exact or [file for file, forms in spellings.items() if any(form.endswith(wanted) for form in forms)]
        if len({spellings[file][1] for file in matches}) > 1:
            raise BadValue(f"embedding:{name} could be {' or '.join(matches)}; give its subfolder")
        # One embedding often comes as both .pt and .safetensors.
        return folders.find("embeddings", max(matches, key=lambda file: file.endswith(".safetensors"), default=name))

    return find


def embeddings_in(text: str, folders: Folders) -> list[Path]:
    try:
        spans = prompt.parse(text)
    except ValueError as error:
        raise BadValue(str(error)) from None
    return list(map(embedding_finder(folders), (span.text for span in spans if span.is_embedding)))


Prompt = Annotated[str, TextNamingFiles(multiline=True, folder="embeddings", mentions=embeddings_in)]


@node("CLIPTextEncode", "CLIPEncode", category="conditioning")
def clip_text_encode(text: Prompt, clip: Clip, runtime: Runtime, context: Context) -> Conditioning:
    """Encode a prompt of any length. It may hold (emphasis), (weights:1.3) and embedding:names."""
    from latentloom.diffusion.text import encode

    return encode(runtime.residency, clip, text, embedding_finder(context.folders))
