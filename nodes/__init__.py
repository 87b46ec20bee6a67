"""The node library: thin functions, one file a category.

A node imports torch's side of `diffusion` inside its body, so that only a node that runs pays for the import.
"""

from latentloom.engine.node import nodes_in, registry_of
from latentloom.nodes import (
    conditioning,
    control,
    custom_sampling,
    cutouts,
    datasets,
    evaluation,
    fast,
    filters,
    flow,
    framing,
    image,
    inpainting,
    latent,
    latent_mixing,
    loaders,
    mask,
    merging,
    model,
    prompts,
    sampling,
    saving,
    scaling,
    sigmas,
    stitching,
    training,
    vae,
    values,
)

BUILT_IN = registry_of(
    nodes_in(
        loaders,
        model,
        fast,
        merging,
        prompts,
        conditioning,
        flow,
        control,
        inpainting,
        cutouts,
        latent,
        vae,
        latent_mixing,
        sampling,
        custom_sampling,
        sigmas,
        image,
        filters,
        framing,
        stitching,
        scaling,
        mask,
        values,
        datasets,
        training,
        evaluation,
        saving,
    )
)
