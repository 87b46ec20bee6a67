"""From the names that diffusers and transformers give parameters to those in the original files."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

Rules = dict[str, str | Callable[[re.Match[str]], str]]
Rows = tuple[tuple[int, int], ...]  # stretches of a tensor's rows, each from a start to a stop

UNET_ENDS: Rules = {
    r"^time_embedding\.linear_(\d)": lambda m: f"time_embed.{2 * int(m[1]) - 2}",
    r"^add_embedding\.linear_(\d)": lambda m: f"label_emb.0.{2 * int(m[1]) - 2}",
    r"^conv_in": "input_blocks.0.0",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
    r"^controlnet_down_blocks\.(\d+)": r"zero_convs.\1.0",
    r"^controlnet_mid_block": "middle_block_out.0",
    r"^controlnet_cond_embedding\.conv_in": "input_hint_block.0",
    r"^controlnet_cond_embedding\.blocks\.(\d)": lambda m: f"input_hint_block.{2 * int(m[1]) + 2}",
    r"^controlnet_cond_embedding\.conv_out": "input_hint_block.14",
}
RESNET_LAYERS = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
# What other versions of a library or a trainer call the same.
OTHER_SPELLINGS: Rules = {
    r"\.to_q\b": ".query",
    r"\.to_k\b": ".key",
    r"\.to_v\b": ".value",
    r"\.to_out\.0": ".proj_attn",
    r"^quant_conv": "encoder.quant_conv",
    r"^post_quant_conv": "decoder.post_quant_conv",
    r"^shared\.": "encoder.embed_tokens.",
    r"_norm\.scale$": "_norm.weight",
}
OPEN_CLIP: Rules = {
    r"^embeddings\.position_embedding\.weight": "positional_embedding",
    r"^embeddings\.": "",
    r"^final_layer_norm": "ln_final",
    r"^encoder\.layers": "transformer.resblocks",
    r"layer_norm(\d)": r"ln_\1",
    r"mlp\.fc1": "mlp.c_fc",
    r"mlp\.fc2": "mlp.c_proj",
    r"self_attn\.[qkv]_proj\.": "attn.in_proj_",
    r"self_attn": "attn",
    r"^text_projection\.weight": "text_projection",
}


class Source(NamedTuple):
    """Where a parameter lies in a file."""

    key: str
    rows: Rows = ()  # if it is not the whole tensor in order
    height: int = 0  # of the whole tensor then
    is_transposed: bool = False

    def whole(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The tensor's shape, given the parameter's."""
        return (self.height or shape[0], *shape[1:])


def within(block: str, original: str, layers: Mapping[str, str]) -> Rules:
    """Rules for the layers of numbered blocks. # stands for the number, and a dot only for itself."""
    patterns = {("^" + block + layer).replace(".", r"\.").replace("#", r"(\d+)"): new for layer, new in layers.items()}
    return {pattern + r"\b": original.replace("#", r"\1") + new for pattern, new in patterns.items()}


def renamed(name: str, rules: Rules) -> str:
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def ldm_unet_names(names: Collection[str]) -> dict[str, str]:
    """For a UNet or a ControlNet. LDM numbers its blocks straight through, counting each change of size as one."""
    per_level = 1 + len({name.split(".")[3] for name in names if name.startswith("down_blocks.0.resnets.")})
    with_attention = {name.split(".")[1] for name in names if re.match(r"up_blocks\.\d+\.attentions", name)}

    def block(match: re.Match[str]) -> str:
        side, level, part, index = match.groups()
        number = int(level) * per_level + int(index) + (side == "down")
        return f"{'input' if side == 'down' else 'output'}_blocks.{number}.{int(part == 'attentions')}"

    rules: Rules = {
        **UNET_ENDS,
        r"(resnets\.\d+)\.(\w+)": lambda m: f"{m[1]}.{RESNET_LAYERS.get(m[2], m[2])}",
        r"^(down|up)_blocks\.(\d+)\.(resnets|attentions)\.(\d+)": block,
        r"^down_blocks\.(\d+)\.downsamplers\.0\.conv": lambda m: f"input_blocks.{(int(m[1]) + 1) * per_level}.0.op",
        r"^up_blocks\.(\d+)\.upsamplers\.0": lambda m: (
            f"output_blocks.{(int(m[1]) + 1) * per_level - 1}.{1 + (m[1] in with_attention)}"
        ),
        r"^mid_block\.resnets\.(\d)": lambda m: f"middle_block.{2 * int(m[1])}",
        r"^mid_block\.attentions\.0": "middle_block.1",
    }
    return {name: renamed(name, rules) for name in names}


def ldm_vae_names(names: Collection[str]) -> dict[str, str]:
    levels = len({name.split(".")[2] for name in names if name.startswith("decoder.up_blocks.")})
    rules: Rules = {
        r"down_blocks": "down",
        r"up_blocks\.(\d+)": lambda m: f"up.{levels - 1 - int(m[1])}",
        r"mid_block\.resnets\.(\d)": lambda m: f"mid.block_{int(m[1]) + 1}",
        r"mid_block\.attentions\.0": "mid.attn_1",
        r"resnets": "block",
        r"samplers\.0": "sample",
        r"conv_shortcut": "nin_shortcut",
        r"conv_norm_out": "norm_out",
        r"group_norm": "norm",
        r"to_out\.0": "proj_out",
        r"to_([qkv])\b": r"\1",
    }
    return {name: renamed(name, rules) for name in names}


def tencent_adapter_names(names: Collection[str], is_light: bool) -> dict[str, str]:
    rules: Rules = {r"^adapter\.": "", "resnets": "body"}
    if not is_light:  # its levels of two blocks each are numbered straight through
        rules[r"^body\.(\d)(?:\.body\.(\d))?"] = lambda m: f"body.{2 * int(m[1]) + int(m[2] or 0)}"
    return {name: renamed(name, rules) for name in names}


def original_keys(kind: str, naming: str, names: Collection[str]) -> dict[str, str]:
    """Each parameter's key in a single-file model. A transformer's follow from its family's rules."""
    if naming == "open_clip":
        return {name: renamed(name, OPEN_CLIP) for name in names}
    if kind in ("clip", "language"):
        return {name: name if kind != "clip" or "text_projection" in name else f"text_model.{name}" for name in names}
    if kind == "adapter":
        return tencent_adapter_names(names, is_light="adapter.conv_in.weight" not in names)
    return ldm_vae_names(names) if kind == "vae" else ldm_unet_names(names)


def sources_for(
    keys: Mapping[str, str], shapes: Mapping[str, Sequence[int]], swapped: Collection[str] = ()
) -> dict[str, Source]:
    """Parameters with the same key are stacked in it: query, key, value, any other. `swapped` ones trade halves."""
    stacks: dict[str, list[str]] = {}
    for name in sorted(keys, key=lambda name: "qkv".find(m[1]) if (m := re.search(r"[._]([qkv])[._]", name)) else 3):
        stacks.setdefault(keys[name], []).append(name)
    sources = {}
    for key, names in stacks.items():
        *starts, height = accumulate((shapes[name][0] for name in names), initial=0)
        for name, start in zip(names, starts, strict=True):
            if name in swapped:
                sources[name] = Source(key, ((height // 2, height), (0, height // 2)), height)
            elif len(names) > 1:
                sources[name] = Source(key, ((start, start + shapes[name][0]),), height)
            else:
                sources[name] = Source(key, is_transposed=key == "text_projection")
    return {name: sources[name] for name in keys}


def found_in(keys: Collection[str], sources: Mapping[str, Source]) -> dict[str, Source]:
    """Where each parameter lies among these keys, whichever version of a library wrote them."""

    def found(name: str, source: Source) -> Source:
        if source.key in keys:
            return source
        others = (Source(name), source._replace(key=renamed(source.key, OTHER_SPELLINGS)))
        return next((other for other in others if other.key in keys), source)

    return {name: found(name, source) for name, source in sources.items()}
