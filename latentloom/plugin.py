"""Everything that a plug-in needs to declare nodes. See docs/plugins.md."""

from latentloom.diffusion.values import Clip, Conditioning, Latent, Model, Vae
from latentloom.engine.context import Context
from latentloom.engine.inputs import Choice, File, Float, Int, Text
from latentloom.engine.node import node
from latentloom.nodes.types import Image, Mask, Seed

__all__ = [
    "Choice",
    "Clip",
    "Conditioning",
    "Context",
    "File",
    "Float",
    "Image",
    "Int",
    "Latent",
    "Mask",
    "Model",
    "Seed",
    "Text",
    "Vae",
    "node",
]
