"""Everything that the demo model has been taught to say."""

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


def caption(colour: str, subject: str, place: str) -> str:
    """Any part may be empty."""
    return " ".join(filter(None, ("an" if colour == "orange" else "a", colour, subject, place)))
