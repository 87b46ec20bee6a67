"""The arithmetic of LoRA and its relatives: LoCon, LoHa, LoKr and DoRA."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from latentloom.diffusion.header import complete, read_shapes
from latentloom.diffusion.key_names import Source
from latentloom.diffusion.layouts import Layout
from latentloom.diffusion.patches.lora_layers import family_for, is_usual, layers_in, matches, targets
from latentloom.diffusion.stored import taken
from latentloom.diffusion.values import Lora, ModelError, WeightsFile
from latentloom.diffusion.weights import Reader


def check(file: WeightsFile, uses: Iterable[tuple[Lora, Layout]], model: str, skips_text: bool) -> None:
    """Raise unless each of the file's layers has a place of its shape. No weight is read."""
    shapes, layers = read_shapes(file), layers_in(file)
    unplaced = {key for key in layers if not (skips_text and key.startswith(("lora_te", "text_encoder")))}
    with complete(file):
        for patch, layout in uses:
            for key, name, source in matches(patch, layout):
                parts = {part: torch.empty(shapes[stored], device="meta") for part, stored in layers[key].items()}
                if _fits(parts, torch.Size(source.whole(layout.shapes[f"{name}.weight"]))):
                    unplaced.discard(key)
        if unplaced:
            fault = f"{len(unplaced)} of its {len(layers)} layers do not fit {model}, such as {min(unplaced)}"
            raise ModelError(f"{file.path.name} is a LoRA for {family_for(file)}: {fault}")


def _fits(parts: Mapping[str, Tensor], shape: torch.Size) -> bool:
    if parts.keys() == {"diff_b"}:
        return parts["diff_b"].shape == shape[:1]
    if is_usual(parts):  # the usual kind, without torch
        up, down = parts["up"].shape, parts["down"].shape
        return (up[0], math.prod(up[1:]), math.prod(down[1:])) == (shape[0], down[0], math.prod(shape[1:]))
    try:
        change = _change(parts)[0]
    except (KeyError, RuntimeError):
        return False
    return len(change) == shape[0] and change.numel() == shape.numel()


@dataclass(frozen=True)
class Applying:
    patch: Lora
    layout: Layout
    read: Reader

    def __call__(self, name: str, weight: Tensor) -> Tensor:
        for parts, source in self._parts(name):
            weight = weight.float().contiguous()
            if is_usual(parts):  # in place and in one pass
                up, down, scale = self._low_rank(parts, source)
                weight.view(len(weight), -1).addmm_(up, down, alpha=scale)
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
            up, down, scale = self._low_rank(parts, source)
            yield up * scale, down

    def _low_rank(self, parts: Mapping[str, Tensor], source: Source) -> tuple[Tensor, Tensor, float]:
        up, down = taken(parts["up"], source.rows).flatten(1), parts["down"].flatten(1)
        return up, down, self.patch.strength * _scale(parts, len(down))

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
