"""From files that hold text encoders to their descriptions."""

import json
from collections.abc import Sequence

from latentloom.diffusion import configs
from latentloom.diffusion.families.family import Family, TextEncoder
from latentloom.diffusion.header import Shapes, complete, count, read_shapes, under, wrong_kind
from latentloom.diffusion.values import Clip, ModelError, Network, WeightsFile


def in_checkpoint(file: WeightsFile, family: Family) -> Clip:
    networks = [
        _network(file, prefix, encoder)
        for encoder in family.text_encoders
        if (prefix := next((one for one in encoder.prefixes if under(read_shapes(file), one)), None))
    ]
    return Clip(family.name, tuple(networks) if _suffice([one.role for one in networks], family) else ())


def describe(files: Sequence[WeightsFile], families: Sequence[Family]) -> Clip:
    """Files of one encoder each, in any order, for the first of the families that takes just those."""
    roles = [_role(file) for file in files]
    for family in families:
        if _suffice(roles, family):
            by_role = dict(zip(roles, files, strict=True))
            encoders = (encoder for encoder in family.text_encoders if encoder.name in by_role)
            return Clip(family.name, tuple(_network(by_role[one.name], "", one) for one in encoders))
    given = " and ".join(f"{file.path.name} is {role}" for file, role in zip(files, roles, strict=True))
    taken = "; ".join(f"{one.name} takes {', '.join(e.name for e in one.text_encoders)}" for one in families)
    raise ModelError(f"the text encoders do not fit the type: {given}, but {taken}")


def _suffice(roles: Sequence[str], family: Family) -> bool:
    names = {encoder.name for encoder in family.text_encoders}
    is_subset = len(set(roles)) == len(roles) and set(roles) <= names
    return is_subset and (family.takes_any_encoders or len(roles) == len(names))


def _role(file: WeightsFile) -> str:
    shapes = read_shapes(file)
    if "encoder.block.0.layer.1.DenseReluDense.wi_0.weight" in shapes:
        return "t5xxl"
    if "layers.0.self_attn.q_norm.weight" in _inner(shapes, "model."):
        return "qwen3"
    with complete(file):
        depth = count(_inner(shapes, "text_model."), "encoder.layers.") or count(shapes, "transformer.resblocks.")
    if not depth:
        raise wrong_kind(file, "a CLIP, T5 or Qwen3 text encoder")
    return "clip_l" if depth <= 12 else "clip_h" if depth <= 24 else "clip_g"


def _inner(shapes: Shapes, prefix: str) -> Shapes:
    return under(shapes, prefix) or shapes


def _network(file: WeightsFile, prefix: str, encoder: TextEncoder) -> Network:
    # What lies beside Qwen's `model.` turns its output into words, which we have no use for.
    prefix += "model." if encoder.depths and under(read_shapes(file), prefix + "model.") else ""
    shapes = under(read_shapes(file), prefix)
    with complete(file):
        if encoder.tokenizer:
            config = configs.qwen_config(shapes) if encoder.depths else configs.t5_config(shapes)
            return Network("language", file, prefix, "diffusers", json.dumps(config), role=encoder.name)
        is_open_clip = bool(under(shapes, "transformer.resblocks."))
        config = configs.clip_config(shapes, is_open_clip) | encoder.settings
    return Network(
        "clip", file, prefix, "open_clip" if is_open_clip else "diffusers", json.dumps(config), role=encoder.name
    )
