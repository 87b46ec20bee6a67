"""What runs give back to Python."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from latentloom.engine import outputs, pictures
from latentloom.engine.errors import LatentloomError
from latentloom.engine.events import Saved
from latentloom.engine.folders import Folders


class Pictures(list[Image.Image]):
    """Those that a workflow saves; or, if it saves none, those it previews."""

    def __init__(self, folders: Folders, saved: Iterable[Saved]) -> None:
        results = list(saved)
        files = [file for result in results if result.kind == "images" for file in result.files]
        kept = [file for file in files if file.type == "output"] or files
        super().__init__(pictures.load_own(outputs.path_of(folders, file)) for file in kept)
        # By the workflow's named outputs: pictures, text, or the paths of other files.
        self.outputs = {
            result.name: [_opened(result.kind, outputs.path_of(folders, file)) for file in result.files]
            for result in results
            if result.name
        }


def _opened(kind: str, path: Path) -> Image.Image | str | Path:
    return pictures.load_own(path) if kind == "images" else path.read_text("utf-8") if kind == "texts" else path


@dataclass(frozen=True)
class SweptCell:
    values: Mapping[str, object]
    error: LatentloomError | None
    saved: tuple[Saved, ...]
    folders: Folders

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.folders, self.saved)


@dataclass(frozen=True)
class Swept:
    cells: list[SweptCell]  # with the last axis varying fastest
    grid: Path | None  # None if no cell made a picture
