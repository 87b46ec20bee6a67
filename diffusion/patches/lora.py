"""LoRA and its relatives: LoCon, LoHa, LoKr and DoRA, as kohya, LyCORIS, PEFT and diffusers save them."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import torch
from torch import Tensor

from latentloom.diffusion.families import FAMILIES
from latentloom.diffusion.header import read_shapes, wrong_kind
from latentloom.diffusion.layouts import Layout
from latentloom.diffusion.values import Lora, ModelError, WeightsFile
from latentloom.diffusion.weights import Reader

Parts = Mapping[str, str]  # the file's key for each part of one layer's patch

UNET_PREFIXES = ("lora_unet", "lycoris", "unet", "diffusion_model", "base_model_model", "unet_base_model_model", "")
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
            layer = re.sub(r"to_out$", "to_out.0", match["layer"].replace(".processor", "")).replace(".", "_")
            layers.setdefault(layer, {})[{"A": "down", "B": "up"}.get(part, part)] = key
        elif not key.startswith(BUNDLED_EMBEDDING):
            strays.append(key)
    if not layers:
        raise wrong_kind(file, "a LoRA")
    if strays:
        raise ModelError(f"{file.path.name} holds weights of a kind that cannot be applied, such as {strays[0]}")
    return dict(layers)


def matches(patch: Lora, layout: Layout) -> dict[str, str]:
    """From the file's name for each layer that it has for this network, to the module's."""
    layers = layers_in(patch.file)
    found: dict[str, str] = {}
    for name in layout.shapes:
        if name.endswith(".weight"):
            for spelling in {name, layout.ldm_names[name]}:
                stem = spelling.removesuffix(".weight").replace(".", "_")
                keys = (f"{prefix}_{stem}" if prefix else stem for prefix in patch.prefixes)
                found |= {key: name.removesuffix(".weight") for key in keys if key in layers}
    return found


def targets(patch: Lora, layout: Layout) -> dict[str, Parts]:
    """The parts that change each parameter."""
    layers = layers_in(patch.file)
    found: dict[str, Parts] = {}
    for key, name in matches(patch, layout).items():
        if parts := {part: stored for part, stored in layers[key].items() if part != "diff_b"}:
            found[f"{name}.weight"] = parts
        if "diff_b" in layers[key]:
            found[f"{name}.bias"] = {"diff": layers[key]["diff_b"]}
    return found


def check(file: WeightsFile, uses: Iterable[tuple[Lora, Layout]], model: str, skips_text: bool) -> None:
    """Raise unless each of the file's layers has a place of its shape. No weight is read."""
    shapes, layers = read_shapes(file), layers_in(file)
    unplaced = {key for key in layers if not (skips_text and key.startswith(("lora_te", "text_encoder")))}
    for patch, layout in uses:
        for key, name in matches(patch, layout).items():
            parts = {part: torch.empty(shapes[stored], device="meta") for part, stored in layers[key].items()}
            if _fits(parts, layout.shapes[f"{name}.weight"]):
                unplaced.discard(key)
    if unplaced:
        fault = f"{len(unplaced)} of its {len(layers)} layers do not fit {model}, such as {min(unplaced)}"
        raise ModelError(f"{file.path.name} is a LoRA for {_family(file)}: {fault}")


def _fits(parts: Mapping[str, Tensor], shape: torch.Size) -> bool:
    if parts.keys() == {"diff_b"}:
        return parts["diff_b"].shape == shape[:1]
    if parts.keys() <= {"up", "down", "alpha"} and {"up", "down"} <= parts.keys():  # the usual kind, without torch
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
    if any(key.startswith(("lora_te2", "text_encoder_2")) or "transformer_blocks_1_" in key for key in layers):
        widths = widths or {FAMILIES["SDXL"].context_width}
    if any(re.search("double_blocks|single_(transformer_)?blocks|joint_blocks", key) for key in layers):
        return "FLUX or SD3"
    return next((family.name for family in FAMILIES.values() if family.context_width in widths), "another model")


def applying(patch: Lora, layout: Layout, read: Reader) -> Callable[[str, Tensor], Tensor]:
    keys = targets(patch, layout)

    def apply(name: str, weight: Tensor) -> Tensor:
        if name not in keys:
            return weight
        parts, weight = {part: read(key).float() for part, key in keys[name].items()}, weight.float()
        is_decomposed = "dora_scale" in parts or "magnitude" in parts
        if "up" in parts and "mid" not in parts and not is_decomposed:  # the usual kind, in place and in one pass
            scale = patch.strength * _scale(parts, len(parts["down"]))
            weight.view(len(weight), -1).addmm_(parts["up"].flatten(1), parts["down"].flatten(1), alpha=scale)
            return weight
        change, rank = _change(parts)
        changed = weight + change.reshape(weight.shape) * _scale(parts, rank)
        return weight.lerp(_renormalised(weight, changed, parts) if is_decomposed else changed, patch.strength)

    return apply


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


def _renormalised(weight: Tensor, changed: Tensor, parts: Mapping[str, Tensor]) -> Tensor:
    """DoRA (Liu et al. 2024): the change turns each row or column, and its length is learnt apart."""
    lengths = parts.get("dora_scale", parts.get("magnitude"))
    assert lengths is not None
    axis = 0 if "magnitude" in parts or len(lengths) == len(weight) else 1
    # For LyCORIS' rows ComfyUI measures the weight before the change, and users' pictures depend on that.
    measured = weight if axis == 0 and "dora_scale" in parts else changed
    norms = torch.linalg.vector_norm(measured, dim=[d for d in range(weight.ndim) if d != axis], keepdim=True)
    return changed * lengths.reshape(norms.shape) / (norms + torch.finfo(torch.float32).eps)
