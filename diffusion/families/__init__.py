"""The model families, one file each."""

from latentloom.diffusion.configs import Config
from latentloom.diffusion.families.family import Family
from latentloom.diffusion.families.sd1 import SD1
from latentloom.diffusion.families.sd2 import SD2
from latentloom.diffusion.families.sdxl import REFINER, SDXL
from latentloom.diffusion.values import ModelError

FAMILIES: dict[str, Family] = {family.name: family for family in (SDXL, REFINER, SD1, SD2)}


def family_of(unet: Config, file_name: str) -> Family:
    for family in FAMILIES.values():
        if family.recognises(unet):
            return family
    raise ModelError(f"{file_name} is of none of the families that can be run ({', '.join(FAMILIES)})")
