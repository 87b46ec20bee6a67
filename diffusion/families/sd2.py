"""Stable Diffusion 2.x and SD Turbo: SD 1.x's latents with OpenCLIP's ViT-H."""

from dataclasses import replace

from latentloom.diffusion.families.family import TextEncoder, heads_of_64
from latentloom.diffusion.families.sd1 import SD1

PREFIXES = ("cond_stage_model.model.", "conditioner.embedders.0.model.")
# Nothing in the files says whether they predict v, but in those that do, this bias varies by more than the threshold.
TELLTALE_KEY, TELLTALE_SPREAD = "output_blocks.11.1.transformer_blocks.0.norm1.bias", 0.09

SD2 = replace(
    SD1,
    name="SD 2.x",
    context_width=1024,
    recognises=lambda unet: not SD1.recognises(unet) and not unet.get("projection_class_embeddings_input_dim"),
    settings=heads_of_64,
    text_encoders=(
        TextEncoder("clip_h", PREFIXES, "text_encoder", ("lora_te", "text_encoder"), "open_clip", layer=-2),
    ),
)
