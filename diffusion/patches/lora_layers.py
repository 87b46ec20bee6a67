"""Which of a network's layers a LoRA's keys name, as kohya, LyCORIS, PEFT, diffusers, XLabs and ComfyUI spell them."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.families.family import TextEncoder
from latentloom.diffusion.header import read_shapes, wrong_kind
from latentloom.diffusion.key_names import Rules, Source, renamed
from latentloom.diffusion.layouts import Layout
from latentloom.diffusion.values import Lora, ModelError, WeightsFile

Parts = Mapping[str, str]  # the file's key for each part of one layer's patch

UNET_PREFIXES = (
    *("lora_unet", "lycoris", "unet", "diffusion_model", "base_model_model", "unet_base_model_model", ""),
    *("transformer", "lora_transformer", "transformer_base_model_model"),
)
USUAL_PARTS = {"up", "down", "alpha"}
# A part of a layer's name that gives its family away, most telling first.
TRANSFORMERS = {
    "FLUX.2": "stream_modulation|to_qkv_mlp_proj|ff_linear_in",
    "FLUX": "double_blocks|single_(transformer_)?blocks",
    "SD3": "joint_blocks|transformer_transformer_blocks",
    "Z-Image": r"layers_\d+_(attention|feed_forward|adaLN)",
}
KEY = re.compile(
    r"(?P<layer>.+?)[._](?:lora(?:_linear_layer)?[._](?P<factor>up|down|mid|A|B)|lora_(?P<magnitude>magnitude)_vector"
    r"|(?P<other>alpha|dora_scale|diff|diff_b|(?:hada|lokr)_[wt][12](?:_[ab])?))(?:\.default)?(?:\.weight)?"
)
XLABS: Rules = {  # it numbers a double block's two streams
    r"processor\.(qkv|proj)_lora([12])": lambda m: f"{'img' if m[2] == '1' else 'txt'}_attn.{m[1]}.lora"
}
BUNDLED_EMBEDDING = "bundle_emb."  # usable only as a file of its own in embeddings/


def text_prefixes(encoder: TextEncoder) -> tuple[str, ...]:
    """The trainers', and those of the LoRAs that ComfyUI extracts."""
    return *encoder.lora_prefixes, f"text_encoders_{encoder.name}_transformer"


@lru_cache(maxsize=32)
def layers_in(file: WeightsFile) -> dict[str, Parts]:
    """By the layer's name with underscores for dots, which is the one spelling that every trainer's comes to."""
    layers: dict[str, dict[str, str]] = {}
    strays = []
    for key in read_shapes(file):
        if match := KEY.fullmatch(renamed(key, XLABS)):
            part = match["factor"] or match["magnitude"] or match["other"]
            dotted = re.sub(r"(attn[12][._]to_out)$", r"\1.0", match["layer"].replace(".processor", ""))
            layers.setdefault(dotted.replace(".", "_"), {})[{"A": "down", "B": "up"}.get(part, part)] = key
        elif not key.startswith(BUNDLED_EMBEDDING):
            strays.append(key)
    if not layers:
        raise wrong_kind(file, "a LoRA")
    if strays:
        raise ModelError(f"{file.path.name} holds weights of a kind that cannot be applied, such as {strays[0]}")
    return dict(layers)


class Target(NamedTuple):
    parts: Parts
    source: Source  # the parameter's place in the layer that the parts are for, which may stack several


@lru_cache(maxsize=32)
def matches(patch: Lora, layout: Layout) -> list[tuple[str, str, Source]]:
    """The file's name for each layer that it has for this network, the module's, and its place in the former."""
    layers = layers_in(patch.file)
    found: dict[tuple[str, str], Source] = {}
    for name in layout.shapes:
        if name.endswith(".weight"):
            for source in (Source(name), layout.originals[name]):
                stem = source.key.rpartition(".")[0].replace(".", "_")
                keys = (f"{prefix}_{stem}" if prefix else stem for prefix in patch.prefixes)
                found |= {(key, name.removesuffix(".weight")): source for key in keys if key in layers}
    return [(*names, source) for names, source in found.items()]


@lru_cache(maxsize=32)
def targets(patch: Lora, layout: Layout) -> dict[str, list[Target]]:
    """What changes each parameter."""
    layers = layers_in(patch.file)
    found: dict[str, list[Target]] = {}
    for key, name, source in matches(patch, layout):
        if parts := {part: stored for part, stored in layers[key].items() if part != "diff_b"}:
            found.setdefault(f"{name}.weight", []).append(Target(parts, source))
        if "diff_b" in layers[key]:
            found.setdefault(f"{name}.bias", []).append(Target({"diff": layers[key]["diff_b"]}, source))
    return found


def is_low_rank(patch: Lora, layout: Layout, name: str) -> bool:
    return all(is_usual(target.parts) for target in targets(patch, layout).get(name, ()))


def is_usual(parts: Mapping[str, object]) -> bool:
    return parts.keys() | {"alpha"} == USUAL_PARTS


def family_for(file: WeightsFile) -> str:
    shapes, layers = read_shapes(file), layers_in(file)
    readers = [parts for key, parts in layers.items() if key.endswith("attn2_to_k")]
    widths = {shapes[parts[part]][1] for parts in readers for part in ("down", "hada_w1_b") if part in parts}
    names = "\n".join(layers)
    if family := next((family for family, marks in TRANSFORMERS.items() if re.search(marks, names)), None):
        return family
    if any(key.startswith(("lora_te2", "text_encoder_2")) or "transformer_blocks_1_" in key for key in layers):
        widths = widths or {FAMILIES["SDXL"].context_width}
    return next((family.name for family in FAMILIES.values() if family.context_width in widths), "another model")
