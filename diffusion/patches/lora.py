"""LoRA and its relatives: LoCon, LoHa, LoKr and DoRA, as kohya, LyCORIS, PEFT and diffusers save them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.header import read_shapes, wrong_kind
from latentloom.diffusion.key_names import Source
from latentloom.diffusion.layouts import Layout
from latentloom.diffusion.stored import taken
from latentloom.diffusion.values import Lora, ModelError, WeightsFile
from latentloom.diffusion.weights import Reader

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
BUNDLED_EMBEDDING = "bundle_emb."  # usable only as a file of its own in embeddings/


@lru_cache(maxsize=32)
def layers_in(file: WeightsFile) -> dict[str, Parts]:
    """By the layer's name with underscores for dots, which is the one spelling that every trainer's comes to."""
    layers: dict[str, dict[str, str]] = {}
    strays = []
    for key in read_shapes(file):
        if match := KEY.fullmatch(key):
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
    return all(_is_usual(target.parts) for target in targets(patch, layout).get(name, ()))


def _is_usual(parts: Mapping[str, object]) -> bool:
    return parts.keys() | {"alpha"} == USUAL_PARTS


def check(file: WeightsFile, uses: Iterable[tuple[Lora, Layout]], model: str, skips_text: bool) -> None:
    """Raise unless each of the file's layers has a place of its shape. No weight is read."""
    shapes, layers = read_shapes(file), layers_in(file)
    unplaced = {key for key in layers if not (skips_text and key.startswith(("lora_te", "text_encoder")))}
    for patch, layout in uses:
        for key, name, source in matches(patch, layout):
            parts = {part: torch.empty(shapes[stored], device="meta") for part, stored in layers[key].items()}
            if _fits(parts, torch.Size(source.whole(layout.shapes[f"{name}.weight"]))):
                unplaced.discard(key)
    if unplaced:
        fault = f"{len(unplaced)} of its {len(layers)} layers do not fit {model}, such as {min(unplaced)}"
        raise ModelError(f"{file.path.name} is a LoRA for {_family(file)}: {fault}")


def _fits(parts: Mapping[str, Tensor], shape: torch.Size) -> bool:
    if parts.keys() == {"diff_b"}:
        return parts["diff_b"].shape == shape[:1]
    if _is_usual(parts):  # the usual kind, without torch
        up, down = parts["up"].shape, parts["down"].shape
        return (up[0], math.prod(up[1:]), math.prod(down[1:])) == (shape[0], down[0], math.prod(shape[1:]))
    try:
        change = _change(parts)[0]
    except (KeyError, RuntimeError):
        return False
    return len(change) == shape[0] and change.numel() == shape.numel()


def _family(file: WeightsFile) -> str:
    shapes, layers = read_shapes(file), layers_in(file)
    readers = [parts for key, parts in layers.items() if key.endswith("attn2_to_k")]
    widths = {shapes[parts[part]][1] for parts in readers for part in ("down", "hada_w1_b") if part in parts}
    names = "\n".join(layers)
    if family := next((family for family, marks in TRANSFORMERS.items() if re.search(marks, names)), None):
        return family
    if any(key.startswith(("lora_te2", "text_encoder_2")) or "transformer_blocks_1_" in key for key in layers):
        widths = widths or {FAMILIES["SDXL"].context_width}
    return next((family.name for family in FAMILIES.values() if family.context_width in widths), "another model")


@dataclass(frozen=True)
class Applying:
    patch: Lora
    layout: Layout
    read: Reader

    def __call__(self, name: str, weight: Tensor) -> Tensor:
        for parts, source in self._parts(name):
            weight = weight.float().contiguous()
            if _is_usual(parts):  # in place and in one pass
                up, scale = taken(parts["up"], source.rows), self.patch.strength * _scale(parts, len(parts["down"]))
                weight.view(len(weight), -1).addmm_(up.flatten(1), parts["down"].flatten(1), alpha=scale)
                continue
            change, rank = _change(parts)
            changed = weight + taken(change, source.rows).reshape(weight.shape) * _scale(parts, rank)
            if "dora_scale" in parts or "magnitude" in parts:
                changed = _renormalised(weight, changed, parts, source)
            weight = weight.lerp(changed, self.patch.strength)
        return weight

    def factors(self, name: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Of a low-rank change: pairs of matrices whose products add up to it."""
        for parts, source in self._parts(name):
            scale = self.patch.strength * _scale(parts, len(parts["down"]))
            yield taken(parts["up"], source.rows).flatten(1) * scale, parts["down"].flatten(1)

    def _parts(self, name: str) -> Iterator[tuple[dict[str, Tensor], Source]]:
        for keys, source in targets(self.patch, self.layout).get(name, ()):
            yield {part: self.read(key).float() for part, key in keys.items()}, source


def _scale(parts: Mapping[str, Tensor], rank: int | None) -> float:
    return float(parts["alpha"]) / rank if rank and "alpha" in parts else 1.0


def _change(parts: Mapping[str, Tensor]) -> tuple[Tensor, int | None]:
    """The change to the weight, and the rank that its alpha is divided by."""

    def product(name: str, core: str) -> Tensor:
        if name in parts:
            return parts[name]
        if core in parts:
            return torch.einsum("ijhw,io,jc->ochw", parts[core], parts[f"{name}_a"], parts[f"{name}_b"])
        return parts[f"{name}_a"] @ parts[f"{name}_b"].flatten(1)

    if "diff" in parts:
        return parts["diff"], None
    if "up" in parts:
        up, down = parts["up"].flatten(1), parts["down"].flatten(1)
        return torch.einsum("ijhw,oi,jc->ochw", parts["mid"], up, down) if "mid" in parts else up @ down, len(down)
    if "hada_w1_a" in parts:
        return product("hada_w1", "hada_t1") * product("hada_w2", "hada_t2"), len(parts["hada_w1_b"])
    ranks = [len(parts[name]) for name in ("lokr_w2_b", "lokr_w1_b") if name in parts]
    outer, inner = product("lokr_w1", ""), product("lokr_w2", "lokr_t2").flatten(1)
    return torch.kron(outer.contiguous(), inner.contiguous()), next(iter(ranks), None)


def _renormalised(weight: Tensor, changed: Tensor, parts: Mapping[str, Tensor], source: Source) -> Tensor:
    """DoRA (Liu et al. 2024): the change turns each row or column, and its length is learnt apart."""
    lengths = parts.get("dora_scale", parts.get("magnitude"))
    assert lengths is not None
    axis = 0 if "magnitude" in parts or len(lengths) == (source.height or len(weight)) else 1
    if axis and source.height > len(weight):
        raise ModelError(f"a DoRA that scales the columns of stacked layers ({source.key}) cannot be applied")
    lengths = lengths if axis else taken(lengths, source.rows)
    # For LyCORIS' rows ComfyUI measures the weight before the change, and users' pictures depend on that.
    measured = weight if axis == 0 and "dora_scale" in parts else changed
    norms = torch.linalg.vector_norm(measured, dim=[d for d in range(weight.ndim) if d != axis], keepdim=True)
    return changed * lengths.reshape(norms.shape) / (norms + torch.finfo(torch.float32).eps)
