"""Paint the pairs of colour and subject that training left out, and judge them: python -m latentloom.demo.check [GRID]

The judge knows only pictures that scenes.py draws. It takes the subject from the nearest of them by DINOv2's features,
and the colour from the paint that covers the most pixels.
"""

import itertools
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from random import Random

import numpy as np
import torch
from PIL import Image

import latentloom
from latentloom.demo.scenes import DRAWINGS, SIDE, scene
from latentloom.demo.words import COLOURS, LEFT_OUT, PLACES, SUBJECTS, caption
from latentloom.diffusion import vision
from latentloom.diffusion.device import choose
from latentloom.diffusion.residency import Residency

TEMPLATE = Path(str(files("latentloom.workflows") / "demo.json"))
SAME_PAINT = 45  # the distance in RGB within which a pixel counts as a colour
FEWEST_PAINTED = 300
SEEDS = 4


def paint_counts(picture: Image.Image) -> dict[str, int]:
    pixels = np.asarray(picture, np.float32)
    return {name: int((np.linalg.norm(pixels - rgb, axis=-1) < SAME_PAINT).sum()) for name, rgb in COLOURS.items()}


def colour_of(picture: Image.Image) -> str | None:
    name, count = max(paint_counts(picture).items(), key=lambda item: item[1])
    return name if count >= FEWEST_PAINTED else None


class Judge:
    def __init__(self, session: latentloom.Session) -> None:
        self._residency, self._model = (
            Residency(choose("auto", "fp32")),
            session.model("transformers", "facebook/dinov2-small"),
        )
        dice, self._known = Random(1), list(itertools.product(SUBJECTS, PLACES))
        drawn = [scene(DRAWINGS[one], dice.choice([*COLOURS.values()]), place, dice) for one, place in self._known]
        self._features = self.features(drawn)

    def features(self, pictures: Sequence[Image.Image]) -> torch.Tensor:
        return torch.nn.functional.normalize(vision.features(self._residency, self._model, pictures))

    def subjects(self, pictures: Sequence[Image.Image]) -> list[str]:
        return [self._known[nearest][0] for nearest in (self.features(pictures) @ self._features.T).argmax(1).tolist()]


def score(session: latentloom.Session, seeds: int, places: Sequence[str] = tuple(PLACES)) -> tuple[float, Image.Image]:
    """The share of pictures with the right colour and subject, and a grid of the first seed's."""
    judge, verdicts = Judge(session), []
    grid = Image.new("RGB", (SIDE * len(LEFT_OUT), SIDE * len(places)))
    for (row, place), (column, (colour, subject)) in itertools.product(enumerate(places), enumerate(LEFT_OUT)):
        prompt, seed = caption(colour, subject, PLACES[place][0]), row * len(LEFT_OUT) + column
        pictures = session.run(TEMPLATE, prompt=prompt, batch_size=seeds, seed=seed)
        found = zip(map(colour_of, pictures), judge.subjects(pictures), strict=True)
        verdicts += [pair == (colour, subject) for pair in found]
        grid.paste(pictures[0], (column * SIDE, row * SIDE))
    return float(np.mean(verdicts)), grid


if __name__ == "__main__":
    share, grid = score(latentloom.Session(output="output/demo-check"), SEEDS)
    print(f"{share:.1%} of {SEEDS * len(LEFT_OUT) * len(PLACES)} pictures have the right colour and subject")
    for path in sys.argv[1:]:
        grid.save(path, quality=90)
