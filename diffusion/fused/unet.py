"""A UNet, and a ControlNet, which is a copy of its first half."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from latentloom.diffusion.free_u import reweighted
from latentloom.diffusion.fused.blocks import Block, Fused, for_each_row
from latentloom.diffusion.fused.kernels import Kernels, Layer
from latentloom.diffusion.values import FreeU, ModelError

# The options of diffusers that no Stable Diffusion model uses, with the values that they all have.
FIXED_OPTIONS = {
    "act_fn": "silu",
    "attention_type": "default",
    "center_input_sample": False,
    "class_embed_type": None,
    "dual_cross_attention": False,
    "encoder_hid_dim": None,
    "mid_block_scale_factor": 1,
    "num_class_embeds": None,
    "only_cross_attention": False,
    "resnet_time_scale_shift": "default",
    "time_embedding_act_fn": None,
}
KNOWN_PARTS = {None, "text_time", "UNetMidBlock2D", "UNetMidBlock2DCrossAttn"} | {
    f"{kind}{side}Block2D" for kind in ("", "CrossAttn") for side in ("Down", "Up")
}


class Prompts(NamedTuple):
    """What a network makes of a batch's prompts, which is the same at every step."""

    keys_and_values: Tensor
    summary: Tensor | None  # which SDXL adds to the timestep's embedding


class Steering(NamedTuple):
    skips: Sequence[Tensor] = ()  # from ControlNets: for each skip connection, and then for the middle
    features: Sequence[Tensor] = ()  # from T2I-Adapters: for each level
    free_u: FreeU | None = None


class Conditioned(Fused):
    def __init__(self, plain: Any, kernels: Kernels) -> None:
        _check(config := plain.config)
        super().__init__(plain, kernels)
        self.config = config
        attentions = [block.attn2 for block in self.blocks_with("attn2").values()]
        self._readers = {layer: block.inner_dim for block in attentions for layer in (block.to_k, block.to_v)}
        self._timers = [block.time_emb_proj for block in self.blocks_with("time_emb_proj").values()]
        self._read, self._time = kernels.joined(list(self._readers)), kernels.joined(self._timers)

    def read(self, context: Tensor, extras: Mapping[str, Tensor]) -> Prompts:
        summary = None
        if self.config.addition_embed_type:
            sizes = self.add_time_proj(extras["time_ids"].flatten()).view(len(context), -1)
            summary = self.add_embedding(torch.cat([extras["text_embeds"], sizes.to(context.dtype)], -1))
        return Prompts(torch.cat(list(self._read(context)), -1), summary)

    def forward(self, x: Tensor, timestep: float, prompts: Prompts, *more: object) -> Any:
        """`x` may have fewer rows than there are prompts, and is then repeated. Maps have their channels last."""
        time = torch.full((1,), timestep, dtype=torch.float32, device=x.device)
        if prompts.summary is not None:
            x = for_each_row(x, len(prompts.summary))
        with self.kernels.running():
            return self.kernels.repeated(self.compute, x.contiguous(), time, prompts, *more)

    def signals(self, time: Tensor, prompts: Prompts) -> dict[Layer, Tensor]:
        """The output of every layer that reads only the timestep or the prompts."""
        embedding = self.time_embedding(self.time_proj(time).to(prompts.keys_and_values.dtype))
        shifts = self._time(functional.silu(embedding if prompts.summary is None else embedding + prompts.summary))
        heard = prompts.keys_and_values.split(list(self._readers.values()), -1)
        return dict(zip([*self._timers, *self._readers], [*shifts, *heard], strict=True))

    def stage(self, resnet: Block, transformer: Block | None, x: Tensor, signals: Mapping[Layer, Tensor]) -> Tensor:
        x = self.resnet(resnet, x, signals[resnet.time_emb_proj])
        return x if transformer is None else self.transformer(transformer, x, signals)

    def descent(self, x: Tensor, signals: Mapping[Layer, Tensor], features: Sequence[Tensor] = ()) -> Iterator[Tensor]:
        """The map for each skip connection, and then the middle's."""
        yield x
        for block, feature in zip_longest(self.down_blocks, features[: len(self.down_blocks)]):
            stages, halving = _stages(block), block.downsamplers
            # An adapter's feature follows a level's last transformer or, where it has none, the whole level.
            is_late = bool(halving) and stages[-1][1] is None
            for stage in stages:
                x = self.stage(*stage, x, signals)
                yield (x := _plus(x, feature) if stage is stages[-1] and not is_late else x)
            if halving:
                yield (x := _plus(self.kernels.convolved(halving[0].conv, x), feature if is_late else None))
        for stage in (middle := _stages(getattr(self, "mid_block", None))):
            x = self.stage(*stage, x, signals)
        # A distilled UNet that lacks the middle or the last level has no place for the last feature.
        has_own = middle and len(features) > len(self.down_blocks) and features[-1].shape[1:] == x.shape[1:]
        yield _plus(x, features[-1]) if has_own else x


class ControlNet(Conditioned):
    def compute(self, x: Tensor, time: Tensor, prompts: Prompts, hint: Tensor, is_shallow: bool) -> list[Tensor]:
        x = self.kernels.convolved(self.conv_in, x, for_each_row(hint, len(x)))
        layers = (*self.controlnet_down_blocks, self.controlnet_mid_block)
        maps = [x] if is_shallow else self.descent(x, self.signals(time, prompts))
        return [self.kernels.convolved(layer, one) for layer, one in zip(layers, maps, strict=False)]


class Unet(Conditioned):
    def compute(
        self, x: Tensor, time: Tensor, prompts: Prompts, steering: Steering, deep: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The output, and the deep features that reach the last stage. If they are given, only that stage runs."""
        kernels, signals, rows = self.kernels, self.signals(time, prompts), len(prompts.keys_and_values)
        x = kernels.convolved(self.conv_in, x)
        maps = self.descent(x, signals, steering.features) if deep is None else (x, deep)
        *skips, x = (for_each_row(_plus(*pair), rows) for pair in zip_longest(maps, steering.skips))
        ascent = [(block, stage) for block in self.up_blocks for stage in _stages(block)]
        for block, stage in ascent[-len(skips) :]:
            halves = reweighted(last := x, skips.pop(), steering.free_u, self.config.block_out_channels[0])
            x = self.stage(*stage, torch.cat(halves, -1), signals)
            if block.upsamplers and stage[0] is block.resnets[-1]:
                x = kernels.enlarged(block.upsamplers[0].conv, x, skips[-1].shape[1:3])
        return kernels.convolved(self.conv_out, kernels.group_normed(self.conv_norm_out, x)), last


def _stages(block: Block) -> list[tuple[Block, Block | None]]:
    """Each resnet, with the transformer that follows it."""
    return list(zip_longest(getattr(block, "resnets", ()), getattr(block, "attentions", ())))


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    if other is None:
        return x
    rows = max(len(x), len(other))
    return for_each_row(x, rows) + for_each_row(other, rows)


def _check(config: Mapping[str, Any]) -> None:
    odd = [f"{name}={config[name]}" for name, usual in FIXED_OPTIONS.items() if config.get(name, usual) != usual]
    parts = [config["addition_embed_type"], config["mid_block_type"], *config["down_block_types"]]
    if odd := odd + [part for part in (*parts, *config.get("up_block_types", ())) if part not in KNOWN_PARTS]:
        raise ModelError(f"the model's configuration has {odd[0]}, which cannot be run")
