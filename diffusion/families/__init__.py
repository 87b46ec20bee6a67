"""The model families, one file each."""

from latentloom.diffusion.families.family import Family
from latentloom.diffusion.families.sd1 import SD1

FAMILIES: dict[str, Family] = {family.name: family for family in (SD1,)}
