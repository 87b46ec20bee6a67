"""Everything that the demo model has been taught to say."""

from random import Random
from string import ascii_lowercase

SUBJECTS = ("balloon", "boat", "car", "fish", "flower", "house", "mushroom", "rocket")
COLOURS = {
    "red": (222, 48, 52),
    "orange": (250, 138, 28),
    "yellow": (252, 218, 48),
    "green": (34, 160, 70),
    "blue": (36, 92, 226),
    "purple": (140, 62, 196),
    "pink": (252, 128, 190),
}
# The first wording of each is the usual one.
PLACES = {
    "meadow": ("in a meadow", "over a meadow", "on a meadow"),
    "beach": ("on a beach", "at the beach", "over a beach"),
    "snow": ("in the snow", "in snow", "over the snow"),
    "sunset": ("at sunset", "in the sunset"),
    "night": ("at night", "in the night"),
}
# Never drawn for training, so that a right picture of one shows that words are understood apart.
LEFT_OUT = (
    ("green", "balloon"),
    ("purple", "boat"),
    ("pink", "car"),
    ("blue", "fish"),
    ("orange", "flower"),
    ("yellow", "house"),
    ("blue", "mushroom"),
    ("red", "rocket"),
)
FILLERS = "a a an the the one of of with and is in on , , . big small little cute nice picture photo drawing"


def caption(colour: str, subject: str, place: str) -> str:
    """Any part may be empty."""
    return " ".join(filter(None, ("an" if colour == "orange" else "a", colour, subject, place)))


def wordy_caption(dice: Random, colour: str, subject: str, place: str) -> str:
    """The same as people type it: in any order, and among words that mean nothing here."""

    def filler() -> str:
        return dice.choice(FILLERS.split()) if dice.random() < 0.6 else "".join(dice.choices(ascii_lowercase, k=3))

    parts = [colour, subject, place if dice.random() < 0.7 else place.rpartition(" ")[2]]
    if dice.random() < 0.25:
        dice.shuffle(parts)
    for _ in range(dice.choice((0, 0, 1, 1, 2, 3, 4, 6))):
        parts.insert(dice.randint(0, len(parts)), filler())
    return " ".join(filter(None, [dice.choice(("a", "")), *parts]))
