"""Stable Diffusion 1.x."""

from latentloom.diffusion.families.family import Family, TextEncoder

SD1 = Family(
    name="SD 1.x",
    context_width=768,
    recognises=lambda unet: not unet.get("use_linear_projection") and unet["cross_attention_dim"] <= 768,
    settings=lambda unet: {"attention_head_dim": 8},
    text_encoders=(
        TextEncoder(
            "clip_l", ("cond_stage_model.transformer.",), "text_encoder", ("lora_te", "lora_te1", "text_encoder")
        ),
    ),
    latent_scale=0.18215,
    preview_colours=(  # a least-squares fit to the VAE
        (0.143, 0.113, 0.128),
        (0.076, 0.156, 0.04),
        (-0.114, 0.119, 0.104),
        (-0.092, -0.124, -0.291),
        (0.472, 0.457, 0.424),
    ),
)
