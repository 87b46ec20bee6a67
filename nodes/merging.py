"""Mixing models."""

from typing import Annotated

from latentloom.diffusion.values import Clip, Model
from latentloom.engine.inputs import Float
from latentloom.engine.node import Input, node
from latentloom.nodes.types import Fraction

Multiplier = Annotated[float, Float(-10, 10, step=0.01)]


def _block_ratios(depth: int, ending: str) -> dict[str, Input]:
    parts = {"input_blocks": depth, "middle_block": 3, "output_blocks": depth}
    blocks = (f"{part}.{index}{ending}" for part, count in parts.items() for index in range(count))
    return dict.fromkeys(("time_embed.", "label_emb.", *blocks, "out."), Input(Float(0, 1, step=0.01), 1.0))


def _models(model1: Model, model2: Model, shares: dict[str, tuple[float, float]]) -> Model:
    from latentloom.diffusion.patching import merged_models

    return merged_models(model1, model2, shares)


def _clips(clip1: Clip, clip2: Clip, own: float, theirs: float) -> Clip:
    from latentloom.diffusion.patching import merged_clips

    return merged_clips(clip1, clip2, {"": (own, theirs)})


def _by_ratios(model1: Model, model2: Model, ratios: dict[str, float]) -> Model:
    return _models(model1, model2, {prefix: (ratio, 1 - ratio) for prefix, ratio in ratios.items()})


@node("ModelMergeSimple", category="merging", runs_early=True)
def model_merge_simple(model1: Model, model2: Model, ratio: Fraction = 1.0) -> Model:
    """ratio × model1 + (1 − ratio) × model2."""
    return _by_ratios(model1, model2, {"": ratio})


@node("ModelMergeBlocks", category="merging", runs_early=True)
def model_merge_blocks(
    model1: Model, model2: Model, input: Fraction = 1.0, middle: Fraction = 1.0, out: Fraction = 1.0
) -> Model:
    """The same with a ratio for each third of the UNet."""
    return _by_ratios(model1, model2, {"": input, "middle": middle, "out": out})


@node("ModelMergeSD1", "ModelMergeSD2", category="merging", runs_early=True, more_inputs=_block_ratios(12, "."))
def model_merge_sd1(model1: Model, model2: Model, **ratios: float) -> Model:
    """The same with a ratio for each block of SD 1.x or 2.x."""
    return _by_ratios(model1, model2, {"": ratios["time_embed."], **ratios})


@node("ModelMergeSDXL", category="merging", runs_early=True, more_inputs=_block_ratios(9, ""))
def model_merge_sdxl(model1: Model, model2: Model, **ratios: float) -> Model:
    """The same for SDXL."""
    return model_merge_sd1.function(model1, model2, **ratios)


@node("ModelMergeAdd", category="merging", runs_early=True)
def model_merge_add(model1: Model, model2: Model) -> Model:
    """model1 + model2."""
    return _models(model1, model2, {"": (1, 1)})


@node("ModelMergeSubtract", category="merging", runs_early=True)
def model_merge_subtract(model1: Model, model2: Model, multiplier: Multiplier = 1.0) -> Model:
    """multiplier × (model1 − model2)."""
    return _models(model1, model2, {"": (multiplier, -multiplier)})


@node("CLIPMergeSimple", category="merging", runs_early=True)
def clip_merge_simple(clip1: Clip, clip2: Clip, ratio: Fraction = 1.0) -> Clip:
    """ratio × clip1 + (1 − ratio) × clip2."""
    return _clips(clip1, clip2, ratio, 1 - ratio)


@node("CLIPMergeAdd", category="merging", runs_early=True)
def clip_merge_add(clip1: Clip, clip2: Clip) -> Clip:
    """clip1 + clip2."""
    return _clips(clip1, clip2, 1, 1)


@node("CLIPMergeSubtract", category="merging", runs_early=True)
def clip_merge_subtract(clip1: Clip, clip2: Clip, multiplier: Multiplier = 1.0) -> Clip:
    """multiplier × (clip1 − clip2)."""
    return _clips(clip1, clip2, multiplier, -multiplier)
