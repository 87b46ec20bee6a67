"""Stable Diffusion XL and its refiner."""

from collections.abc import Mapping
from dataclasses import replace

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families.family import Family, TextEncoder, heads_of_64

WIDTH_OF_A_NUMBER = 256

CLIP_L = TextEncoder(
    "clip_l",
    ("conditioner.embedders.0.transformer.",),
    "text_encoder",
    ("lora_te1", "lora_te", "text_encoder"),
    layer=-2,
    is_normalised=False,
)
CLIP_G = TextEncoder(
    "clip_g",
    ("conditioner.embedders.1.model.",),
    "text_encoder_2",
    ("lora_te2", "text_encoder_2"),
    "open_clip",
    layer=-2,
    is_normalised=False,
    is_pooled=True,
    is_projected=True,
)


def _spare_width(unet: Config) -> int | None:
    """The refiner takes CLIP G's width and five numbers, with nothing to spare; the base model's context is wider."""
    if not (taken := unet.get("projection_class_embeddings_input_dim")):
        return None
    return taken - 5 * WIDTH_OF_A_NUMBER - unet["cross_attention_dim"]


def _frame(sizes: Mapping[str, float]) -> list[float]:
    return [sizes["height"], sizes["width"], sizes.get("crop_h", 0), sizes.get("crop_w", 0)]


SDXL = Family(
    name="SDXL",
    context_width=2048,
    recognises=lambda unet: _spare_width(unet) not in (None, 0) and len(unet["block_out_channels"]) == 3,
    settings=lambda unet: (
        heads_of_64(unet) | {"addition_embed_type": "text_time", "addition_time_embed_dim": WIDTH_OF_A_NUMBER}
    ),
    text_encoders=(CLIP_L, CLIP_G),
    latent_scale=0.13025,
    preview_colours=(  # ComfyUI's figures, moved from -1..1 to 0..1
        (0.183, 0.212, 0.217),
        (-0.127, -0.002, 0.053),
        (0.054, 0.056, -0.018),
        (-0.158, -0.125, -0.109),
        (0.554, 0.491, 0.499),
    ),
    size_signal=lambda sizes, is_negative: [
        *_frame(sizes),
        sizes.get("target_height", sizes["height"]),
        sizes.get("target_width", sizes["width"]),
    ],
)
REFINER = replace(
    SDXL,
    name="SDXL refiner",
    context_width=1280,
    recognises=lambda unet: _spare_width(unet) == 0,
    text_encoders=(
        replace(CLIP_G, prefixes=("conditioner.embedders.0.model.",), lora_prefixes=("lora_te", *CLIP_G.lora_prefixes)),
    ),
    size_signal=lambda sizes, is_negative: [*_frame(sizes), sizes.get("aesthetic_score", 2.5 if is_negative else 6)],
)
