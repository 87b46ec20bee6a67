"""The model families, one file each."""

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families import sd3
from latentloom.diffusion.families.family import Family, TextEncoder
from latentloom.diffusion.families.flux import FLUX
from latentloom.diffusion.families.flux2 import FLUX2
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.families.sd2 import SD2
from latentloom.diffusion.families.sdxl import REFINER, SDXL
from latentloom.diffusion.families.z_image import Z_IMAGE
from latentloom.diffusion.key_names import Rules
from latentloom.diffusion.values import Clip, ModelError, Network

FAMILIES: dict[str, Family] = {one.name: one for one in (SDXL, REFINER, SD1, SD2, sd3.SD3, FLUX, FLUX2, Z_IMAGE)}


def key_rules(class_name: str) -> Rules:
    rules = {one.transformer.class_name: one.transformer.rules for one in FAMILIES.values() if one.transformer}
    return sd3.CONTROLNET_RULES if class_name == sd3.CONTROLNET_CLASS else rules[class_name]


def family_of(unet: Config, file_name: str) -> Family:
    for family in FAMILIES.values():
        if family.recognises(unet):
            return family
    raise ModelError(f"{file_name} is of none of the families that can be run ({', '.join(FAMILIES)})")


def encoders_of(clip: Clip) -> list[tuple[TextEncoder, Network]]:
    if not clip.networks:
        raise ModelError("the checkpoint was saved without a text encoder; load one with CLIPLoader or its relatives")
    encoders = {encoder.name: encoder for encoder in FAMILIES[clip.family].text_encoders}
    return [(encoders[network.role], network) for network in clip.networks]
