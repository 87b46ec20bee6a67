"""A sweep's pictures on one labelled sheet."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from latentloom.engine import pictures
from latentloom.engine.events import Saved
from latentloom.engine.folders import Folders
from latentloom.engine.outputs import path_of

LONGEST_SIDE, NARROWEST_CELL, MOST_PIXELS = 512, 160, 64_000_000
LONGEST_ROW, MOST_LINES = 16, 3  # cells across; lines for one axis' label
PAPER, INK, BLANK = "white", "#222", "#e8e8e8"


def main_picture(folders: Folders, saved: Iterable[Saved]) -> Path | None:
    """The first picture of the last node that saved any. Named outputs come before others, and previews last."""
    results = [result for result in saved if result.kind == "images" and result.files]
    best = max(reversed(results), key=lambda one: (bool(one.name), one.files[0].type == "output"), default=None)
    return path_of(folders, best.files[0]) if best else None


def grid(
    axes: Mapping[str, Sequence[object]], places: Sequence[Mapping[str, object]], paths: Sequence[Path | None]
) -> Image.Image:
    """The last axis runs across. A cell without a picture is grey."""
    import matplotlib  # for its font: Pillow's own has no accents

    columns = len([*axes.values()][-1])
    if columns > (LONGEST_ROW if len(axes) > 1 else LONGEST_ROW // 2):
        columns = math.ceil(math.sqrt(len(paths)))
    sizes = []
    for made in filter(None, paths):
        with suppress(ValueError):
            sizes.append(pictures.size(made))
    width, height = (max((size[side] for size in sizes), default=NARROWEST_CELL) for side in (0, 1))
    longest = min(LONGEST_SIDE, math.sqrt(MOST_PIXELS / len(paths)))
    scale = min(1, longest / max(width, height))
    width, height = max(round(min(NARROWEST_CELL, longest)), round(width * scale)), max(1, round(height * scale))

    letter = min(16, max(7, width // 13))
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), letter)
    labels = [_lines(place, int(width / (0.6 * letter))) for place in places]
    gap, line = letter // 2, round(1.3 * letter)
    across, down = width + gap, height + line * max(map(len, labels)) + 2 * gap
    sheet = Image.new("RGB", (columns * across + gap, math.ceil(len(paths) / columns) * down + gap), PAPER)
    draw = ImageDraw.Draw(sheet)
    for index, (path, lines) in enumerate(zip(paths, labels, strict=True)):
        left, top = gap + index % columns * across, gap + index // columns * down
        if picture := _thumbnail(path, scale):
            sheet.paste(picture, (left + (width - picture.width) // 2, top + (height - picture.height) // 2), picture)
        else:
            sheet.paste(BLANK, (left, top, left + width, top + height))
        for number, text in enumerate(lines):
            draw.text((left + width / 2, top + height + gap / 2 + number * line), text, INK, font, "ma")
    return sheet


def _lines(place: Mapping[str, object], letters: int) -> list[str]:
    texts = (f"{name}: {value}"[:1000] for name, value in place.items())
    lines = [line for text in texts for line in textwrap.wrap(text, letters, max_lines=MOST_LINES, placeholder="…")]
    return lines[: 4 * MOST_LINES]


def _thumbnail(path: Path | None, scale: float) -> Image.Image | None:
    if path is None:
        return None
    try:
        with pictures.opened(path) as image:
            size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
            return image.convert("RGBA").resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    except ValueError:  # it has been deleted since
        return None
