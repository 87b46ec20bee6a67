"""ComfyUI's extra_model_paths.yaml, through which people share one collection of models between programs."""

import os
from pathlib import Path
from typing import NamedTuple

from latentloom.engine.errors import LatentloomError

FILE_NAME = "extra_model_paths.yaml"
FORM = "each section maps folders, such as checkpoints, to their paths, one a line"


class ModelPath(NamedTuple):
    folder: str
    path: Path
    comes_first: bool  # before the models folder's own


def beside(models: Path) -> tuple[ModelPath, ...]:
    """What the file next to a models folder lists, if there is one, in the order in which to search."""
    if not (file := models.parent / FILE_NAME).is_file():
        return ()
    import yaml  # slow to import

    try:
        sections = yaml.safe_load(file.read_bytes()) or {}
        listed = [place for section in sections.values() if section for place in _places(file.parent, **section)]
    except yaml.YAMLError as error:
        raise LatentloomError(f"{file} is not valid YAML: {error}") from None
    except (AttributeError, TypeError):
        raise LatentloomError(f"{file} is not as ComfyUI reads it: {FORM}") from None
    return (*(one for one in reversed(listed) if one.comes_first), *(one for one in listed if not one.comes_first))


def _places(home: Path, /, base_path: str = "", is_default: bool = False, **folders: str) -> list[ModelPath]:
    base = home / Path(os.path.expandvars(base_path)).expanduser()
    return [
        ModelPath(folder, base / line.strip(), is_default)
        for folder, lines in folders.items()
        for line in lines.splitlines()
        if line.strip()
    ]
