"""Draw the demo model's training pictures: python -m latentloom.demo.scenes DIR"""

import itertools
import math
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from latentloom.demo.words import COLOURS, LEFT_OUT, PLACES, SUBJECTS, caption, wordy_caption

SIDE, OVERSAMPLING, COUNT = 128, 4, 1960
Colour = tuple[int, int, int]
CREAM, INK, WOOD, GLASS, LEAF = (253, 246, 228), (52, 46, 62), (118, 76, 52), (198, 232, 246), (48, 108, 66)


class Pen:
    """Draws around a centre, in units of a size. Down is positive."""

    def __init__(self, image: Image.Image, x: float = 0, y: float = 0, size: float = 1) -> None:
        self.draw, self.centre, self.size = ImageDraw.Draw(image), np.array([x, y]) * image.width, size * image.width

    def _at(self, *points: float) -> list[float]:
        return (np.reshape(points, (-1, 2)) * self.size + self.centre).ravel().tolist()

    def oval(self, colour: Colour, x: float, y: float, across: float, down: float = 0, top_half: bool = False) -> None:
        box = self._at(x - across, y - (down or across), x + across, y + (down or across))
        self.draw.pieslice(box, 180 if top_half else 0, 360, colour)

    def box(self, colour: Colour, *corners: float, rounding: float = 0.04) -> None:
        self.draw.rounded_rectangle(self._at(*corners), rounding * self.size, colour)

    def shape(self, colour: Colour, *points: float) -> None:
        self.draw.polygon(self._at(*points), colour)


def shaded(colour: Colour) -> Colour:
    return round(0.74 * colour[0]), round(0.74 * colour[1]), round(0.74 * colour[2])


def balloon(pen: Pen, colour: Colour) -> None:
    pen.shape(CREAM, -0.26, 0.4, 0.26, 0.4, 0.16, 0.8, -0.16, 0.8)
    pen.shape(colour, -0.6, 0.05, 0.6, 0.05, 0.24, 0.54, -0.24, 0.54)
    pen.oval(colour, 0, -0.34, 0.72, 0.68)
    pen.oval(shaded(colour), 0, -0.25, 0.26, 0.77)
    pen.box(WOOD, -0.2, 0.72, 0.2, 1.02)


def boat(pen: Pen, colour: Colour) -> None:
    pen.box(WOOD, -0.05, -1, 0.05, 0.5)
    pen.shape(colour, 0.08, -0.95, 0.88, 0.3, 0.08, 0.3)
    pen.shape(CREAM, -0.08, -0.7, -0.08, 0.3, -0.72, 0.3)
    pen.shape(colour, -1, 0.44, 1, 0.44, 0.66, 0.92, -0.66, 0.92)


def car(pen: Pen, colour: Colour) -> None:
    pen.box(colour, -0.62, -0.44, 0.52, 0.3, rounding=0.3)
    pen.box(colour, -1.08, 0.04, 1.08, 0.62, rounding=0.2)
    pen.box(GLASS, -0.44, -0.28, 0.34, 0.06, rounding=0.12)
    for x in (-0.58, 0.58):
        pen.oval(INK, x, 0.62, 0.28)
        pen.oval(CREAM, x, 0.62, 0.11)


def fish(pen: Pen, colour: Colour) -> None:
    pen.shape(shaded(colour), -0.4, 0, -1.08, -0.52, -0.94, 0, -1.08, 0.52)
    pen.shape(shaded(colour), -0.24, -0.3, -0.08, -0.8, 0.48, -0.4)
    pen.oval(colour, 0.24, 0, 0.82, 0.54)
    pen.oval(CREAM, 0.62, -0.1, 0.18)
    pen.oval(INK, 0.65, -0.1, 0.1)


def flower(pen: Pen, colour: Colour) -> None:
    pen.box(LEAF, -0.07, 0, 0.07, 1.05)
    pen.oval(LEAF, 0.28, 0.74, 0.28, 0.12)
    for angle in np.arange(5) * math.tau / 5:
        pen.oval(colour, 0.5 * math.sin(angle), -0.26 - 0.5 * math.cos(angle), 0.31)
    pen.oval(CREAM, 0, -0.26, 0.25)


def house(pen: Pen, colour: Colour) -> None:
    pen.box(colour, -0.76, -0.2, 0.76, 0.9)
    pen.shape(WOOD, -1.02, -0.14, 0, -0.96, 1.02, -0.14)
    pen.box(INK, -0.5, 0.26, -0.12, 0.9)
    pen.box(CREAM, 0.14, 0.12, 0.54, 0.52)


def mushroom(pen: Pen, colour: Colour) -> None:
    pen.box(CREAM, -0.28, -0.1, 0.28, 0.92, rounding=0.2)
    pen.oval(colour, 0, 0.12, 1, 0.94, top_half=True)
    for x, y in ((-0.52, -0.16), (0, -0.5), (0.52, -0.16)):
        pen.oval(CREAM, x, y, 0.15)


def rocket(pen: Pen, colour: Colour) -> None:
    pen.oval(CREAM, 0, 0.78, 0.18, 0.34)
    pen.shape(shaded(colour), 0, -0.3, 0.72, 0.5, 0.72, 0.84, 0, 0.5, -0.72, 0.84, -0.72, 0.5)
    pen.oval(colour, 0, -0.14, 0.42, 0.82)
    pen.shape(colour, -0.3, -0.7, 0, -1.14, 0.3, -0.7)
    pen.oval(GLASS, 0, -0.28, 0.21)


DRAWINGS: dict[str, Callable[[Pen, Colour], None]] = {name: globals()[name] for name in SUBJECTS}


class Scenery(NamedTuple):
    zenith: Colour
    horizon: Colour
    light: Colour
    far: Colour
    near: Colour
    hilliness: float


SCENERY = {
    "meadow": Scenery((140, 200, 244), (222, 242, 250), (255, 252, 232), (174, 214, 140), (146, 198, 112), 0.04),
    "beach": Scenery((128, 214, 232), (226, 248, 244), (255, 252, 232), (84, 190, 202), (238, 216, 166), 0.004),
    "snow": Scenery((158, 174, 200), (206, 216, 232), (236, 240, 246), (222, 232, 246), (244, 248, 254), 0.06),
    "sunset": Scenery((176, 140, 176), (252, 204, 164), (255, 236, 200), (150, 104, 118), (98, 72, 92), 0.04),
    "night": Scenery((14, 18, 48), (52, 62, 108), (240, 238, 214), (34, 46, 74), (22, 32, 50), 0.04),
}


def scene(draw: Callable[[Pen, Colour], None], colour: Colour, place: str, dice: Random) -> Image.Image:
    look, side = SCENERY[place], SIDE * OVERSAMPLING
    sky = np.linspace(0, 1.4, side).clip(0, 1)[:, None, None] * np.subtract(look.horizon, look.zenith) + look.zenith
    image = Image.fromarray(sky.astype(np.uint8)).resize((side, side))
    pen, across = Pen(image), np.linspace(0, 1, 40)
    pen.oval(look.light, dice.choice((0.14, 0.86)), dice.uniform(0.12, 0.2) + 0.34 * (place == "sunset"), 0.075)
    for ground, level in ((look.far, 0.64), (look.near, 0.79)):
        heights = level + look.hilliness * np.sin(across * dice.uniform(4, 7) + dice.uniform(0, math.tau))
        pen.shape(ground, *np.stack([across, heights], 1).ravel(), 1, 1, 0, 1)
    # Moved by whole latent pixels, a shape keeps its latent, which a small model can then learn sharply.
    draw(Pen(image, 0.5 + dice.randint(-2, 2) * 8 / SIDE, 0.55, 0.32), colour)
    return image.reduce(OVERSAMPLING)


def write_datasets(folder: Path) -> None:
    """The same pictures twice: with plain captions to learn from, and with wordy ones to learn what to pass over."""
    dice, other_dice = Random(0), Random(1)
    kinds = [kind for kind in itertools.product(COLOURS, SUBJECTS, PLACES) if kind[:2] not in LEFT_OUT]
    for name in ("plain", "wordy"):
        (folder / name).mkdir(parents=True)
    for number, (colour, subject, place) in zip(range(COUNT), itertools.cycle(kinds)):
        picture = scene(DRAWINGS[subject], COLOURS[colour], place, dice)
        # Some captions say less, so that a prompt may too.
        said = [part if dice.random() < 0.9 else "" for part in (colour, subject, dice.choice(PLACES[place]))]
        for name, text in (("plain", caption(*said)), ("wordy", wordy_caption(other_dice, *said))):
            picture.save(folder / name / f"{number:04}.png")
            (folder / name / f"{number:04}.txt").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_datasets(Path(sys.argv[1]))
