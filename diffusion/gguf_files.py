"""The list of tensors in a GGUF file, under the names and in the shapes that they have in other files."""

from functools import lru_cache
from typing import NamedTuple

from gguf import GGMLQuantizationType, GGUFReader

from latentloom.diffusion.key_names import Rules, renamed
from latentloom.diffusion.values import ModelError, WeightsFile

# Text encoders come from llama.cpp, which renames their weights. Denoisers keep their names.
T5: Rules = {
    r"^token_embd": "shared",
    r"^enc\.output_norm": "encoder.final_layer_norm",
    r"^enc\.blk": "encoder.block",
    r"attn_norm": "layer.0.layer_norm",
    r"attn_rel_b": "layer.0.SelfAttention.relative_attention_bias",
    r"attn_([qkvo])\b": r"layer.0.SelfAttention.\1",
    r"ffn_norm": "layer.1.layer_norm",
    r"ffn_gate": "layer.1.DenseReluDense.wi_0",
    r"ffn_up": "layer.1.DenseReluDense.wi_1",
    r"ffn_down": "layer.1.DenseReluDense.wo",
}
QWEN: Rules = {
    r"^token_embd": "model.embed_tokens",
    r"^output_norm": "model.norm",
    r"^blk": "model.layers",
    r"attn_norm": "input_layernorm",
    r"attn_([qk])_norm": r"self_attn.\1_norm",
    r"attn_([qkv]|o)(?:utput)?\b": r"self_attn.\1_proj",
    r"ffn_norm": "post_attention_layernorm",
    r"ffn_(gate|up|down)": r"mlp.\1_proj",
}
RULES = {"t5": T5, "t5encoder": T5, "qwen3": QWEN}


class Listed(NamedTuple):
    shape: tuple[int, ...]
    type: GGMLQuantizationType
    offset: int
    size: int  # in bytes


@lru_cache(maxsize=16)
def listing(file: WeightsFile) -> dict[str, Listed]:
    try:
        reader = GGUFReader(file.path)
        fields = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("tokenizer.")}
    except (ValueError, LookupError) as error:
        raise ModelError(f"{file.path.name} is truncated or damaged ({error}); download it again") from None
    rules = RULES.get(fields.get("general.architecture", ""), {})
    return {
        renamed(tensor.name, rules): Listed(
            # GGUF gives the innermost side first. ComfyUI-GGUF reshapes some tensors to fill whole blocks.
            tuple(map(int, fields.get(f"comfy.gguf.orig_shape.{tensor.name}", tensor.shape[::-1]))),
            tensor.tensor_type,
            tensor.data_offset,
            tensor.n_bytes,
        )
        for tensor in reader.tensors
    }
