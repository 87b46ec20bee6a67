"""Stable Diffusion 1.x."""

from latentloom.diffusion.families.family import Family

SD1 = Family(
    name="SD 1.x",
    recognises=lambda unet: not unet.get("use_linear_projection") and not unet.get("addition_embed_type"),
    attention_heads=lambda unet: 8,
    text_prefix="cond_stage_model.transformer.",
    latent_scale=0.18215,
    preview_colours=(
        (0.143, 0.113, 0.128),
        (0.076, 0.156, 0.04),
        (-0.114, 0.119, 0.104),
        (-0.092, -0.124, -0.291),
        (0.472, 0.457, 0.424),
    ),
)
