"""Prompts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from latentloom.diffusion import prompt
from latentloom.diffusion.values import Clip, Conditioning
from latentloom.engine.context import Context
from latentloom.engine.errors import BadValue
from latentloom.engine.folders import Folders, inside
from latentloom.engine.inputs import Float, Int, TextNamingFiles
from latentloom.engine.node import node
from latentloom.nodes.runtime import Runtime
from latentloom.nodes.types import Cfg, Offset


def embedding_finder(folders: Folders) -> Callable[[str], Path]:
    """Prompts may leave out an embedding's suffix and its subfolder."""
    files = cache(lambda: [PurePosixPath(name) for name in folders.names("embeddings")])

    @cache
    def find(name: str) -> Path:
        if (
            usual := inside(folders.roots("embeddings")[0], f"{name}.safetensors")
        ).is_file():  # spares listing them all
            return usual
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


def _encoded(
    clip: Clip, text: str, own: Mapping[str, str | None], runtime: Runtime, context: Context, family: str = ""
) -> Conditioning:
    from latentloom.diffusion.encoding import Finders, encode

    if not clip.family.startswith(family):
        raise ValueError(f"this node is for {family}, but the text encoder is {clip.family}'s; use CLIPTextEncode")
    # Only the text encoder says which tokenizer is needed, so that is not among the downloads before a run.
    finders = Finders(embedding_finder(context.folders), partial(context.folders.fetched, "tokenizers"))
    return Conditioning((encode(runtime.residency, clip, text, finders, own),))


@node("CLIPTextEncode", "CLIPEncode", category="conditioning")
def clip_text_encode(text: Prompt, clip: Clip, runtime: Runtime, context: Context) -> Conditioning:
    """Encode a prompt of any length. It may hold (emphasis), (weights:1.3) and embedding:names."""
    return _encoded(clip, text, {}, runtime, context)


@node("CLIPTextEncodeSDXL", category="conditioning")
def clip_text_encode_sdxl(
    *,
    clip: Clip,
    width: Offset = 1024,
    height: Offset = 1024,
    crop_w: Offset = 0,
    crop_h: Offset = 0,
    target_width: Offset = 1024,
    target_height: Offset = 1024,
    text_g: Prompt,
    text_l: Prompt,
    runtime: Runtime,
    context: Context,
) -> Conditioning:
    """A prompt for each of SDXL's two text encoders, and the size and crop that the picture should seem to have."""
    sizes = {"width": width, "height": height, "crop_w": crop_w, "crop_h": crop_h}
    sizes |= {"target_width": target_width, "target_height": target_height}
    return _encoded(clip, text_g, {"clip_l": text_l}, runtime, context, "SDXL").changed(sizes=tuple(sizes.items()))


@node("CLIPTextEncodeSDXLRefiner", category="conditioning")
def clip_text_encode_sdxl_refiner(
    *,
    ascore: Annotated[float, Float(0, 1000, step=0.01)] = 6.0,
    width: Offset = 1024,
    height: Offset = 1024,
    text: Prompt,
    clip: Clip,
    runtime: Runtime,
    context: Context,
) -> Conditioning:
    """A prompt for SDXL's refiner, with the aesthetic score to aim at."""
    sizes = {"aesthetic_score": ascore, "width": width, "height": height}
    return clip_text_encode.function(text, clip, runtime, context).changed(sizes=tuple(sizes.items()))


@node("CLIPTextEncodeSD3", category="conditioning")
def clip_text_encode_sd3(
    *,
    clip: Clip,
    clip_l: Prompt,
    clip_g: Prompt,
    t5xxl: Prompt,
    empty_padding: Literal["none", "empty_prompt"] = "none",
    runtime: Runtime,
    context: Context,
) -> Conditioning:
    """A prompt for each of SD3's text encoders. An empty one is left out, unless `empty_padding` is empty_prompt."""
    texts = {"clip_l": clip_l, "clip_g": clip_g, "t5xxl": t5xxl}
    own = {name: text if text or empty_padding != "none" else None for name, text in texts.items()}
    return _encoded(clip, "", own, runtime, context, "SD3")


@node("CLIPTextEncodeFlux", category="conditioning")
def clip_text_encode_flux(
    *, clip: Clip, clip_l: Prompt, t5xxl: Prompt, guidance: Cfg = 3.5, runtime: Runtime, context: Context
) -> Conditioning:
    """A prompt for each of FLUX.1's text encoders, and its guidance."""
    return _encoded(clip, t5xxl, {"clip_l": clip_l}, runtime, context, "FLUX.1").changed(guidance=guidance)


@node("CLIPSetLastLayer", category="conditioning", runs_early=True)
def clip_set_last_layer(clip: Clip, stop_at_clip_layer: Annotated[int, Int(-24, -1)] = -1) -> Clip:
    """Clip skip: use an earlier layer of the text encoder. -1 is the last."""
    return replace(clip, layer=stop_at_clip_layer)
