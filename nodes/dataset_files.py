"""A folder of pictures and captions, as trainers lay it out."""

import json
import math
from pathlib import Path

from PIL import Image, ImageOps

from latentloom.diffusion.training.values import Dataset, Example
from latentloom.engine import limits, pictures
from latentloom.engine.folders import files_below, inside

METADATA = "metadata.jsonl"
CAPTION_KEYS = ("text", "caption", "prompt")
WIDEST_ASPECT = 4


def read(folder: Path, resolution: int) -> Dataset:
    files = files_below(folder)
    if not (paths := [path for path in files if pictures.has_picture_suffix(path)]):
        raise ValueError(f"there are no pictures in {folder}")
    listed = {path: text for file in files if file.name == METADATA for path, text in _listed_captions(file).items()}
    if strays := listed.keys() - paths:
        raise ValueError(f"{METADATA} names {min(strays).relative_to(folder)}, which is not a picture in {folder.name}")
    return Dataset(
        tuple(Example(path, _caption(path, listed), bucket(*pictures.size(path), resolution)) for path in paths)
    )


def bucket(width: int, height: int, resolution: int) -> tuple[int, int]:
    """The size of about resolution² pixels, on a coarse grid, whose shape is nearest."""
    step = min(64, max(1, resolution // 64) * 8)
    stretch = math.sqrt(min(max(width / height, 1 / WIDEST_ASPECT), WIDEST_ASPECT))
    across, down = (max(1, round(side / step)) * step for side in (resolution * stretch, resolution / stretch))
    return across, down


def opaque(path: Path) -> Image.Image:
    picture = pictures.first_frame(path)
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def pixels(example: Example) -> pictures.Pixels:
    """The picture's middle, filling its bucket."""
    return pictures.to_array(ImageOps.fit(opaque(example.path), example.size, Image.Resampling.LANCZOS))[..., :3]


def _caption(path: Path, listed: dict[Path, str]) -> str | None:
    beside = (path.with_suffix(".txt"), path.with_suffix(".caption"), path.with_name(f"{path.name}.txt"))
    found = [_text(file) for file in beside if file.is_file()] + ([listed[path]] if path in listed else [])
    if len(captions := {" ".join(text.split()) for text in found}) > 1:
        raise ValueError(f"{path.name} has captions that differ, in files beside it or in {METADATA}; keep one")
    if any(len(caption) > limits.CAPTION_CHARACTERS for caption in captions):
        raise ValueError(f"the caption of {path.name} is over the limit of {limits.CAPTION_CHARACTERS:,} characters")
    return next(iter(captions), None)


def _listed_captions(file: Path) -> dict[Path, str]:
    captions: dict[Path, str] = {}
    for number, line in enumerate(_text(file).split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{METADATA} is not valid JSON: line {number}, column {error.colno}: {error.msg}"
            ) from None
        row = row if isinstance(row, dict) else {}
        name, text = row.get("file_name"), next((row[key] for key in CAPTION_KEYS if key in row), None)
        if not (isinstance(name, str) and isinstance(text, str)):
            raise ValueError(f'line {number} of {METADATA} is not of the form {{"file_name": "...", "text": "..."}}')
        if captions.setdefault(inside(file.parent, name), text) != text:
            raise ValueError(f"line {number} of {METADATA} gives {name} a second caption; keep one")
    return captions


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{file.name} is not UTF-8 text; save it as UTF-8") from None
