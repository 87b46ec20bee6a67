"""The kinds of input a node can have. Each turns what a user typed into the value the node gets, or refuses it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from latentloom.engine import limits
from latentloom.engine.errors import BadValue, brief, did_you_mean
from latentloom.engine.folders import Folders


class Kind:
    # The output type that a link to this input must have; None where a link makes no sense.
    socket: str | None = None
    folder: str | None = None  # of the files that it names

    def coerce(self, value: object, folders: Folders) -> object:
        raise BadValue(f"needs a link from a {self.socket} output, not {brief(value)}", "bad_linked_input")

    def parsed(self, text: str) -> object:
        """What text from a command line or a table stands for; itself, if that is unclear."""
        return text

    def files(self, value: Any, folders: Folders) -> list[Path]:
        """The files that a node reads because of this coerced value."""
        return []

    def files_if_linked(self, folders: Folders) -> list[Path]:
        """The files that it might read, when the value is not known until the run."""
        return []

    def describe(self) -> str:
        return str(self.socket)


@dataclass(frozen=True)
class Socket(Kind):
    socket: str = field()


@dataclass(frozen=True)
class Number(Kind):
    min: float = -math.inf
    max: float = math.inf
    step: float | None = None
    noun: ClassVar[str]
    notation: ClassVar[str]

    def parse(self, value: float | str) -> float:
        raise NotImplementedError

    def parsed(self, text: str) -> object:
        try:
            return self.parse(text)
        except ValueError:
            return text

    def coerce(self, value: object, folders: Folders) -> float:
        try:
            if isinstance(value, bool) or not isinstance(value, int | float | str):
                raise ValueError
            number = self.parse(value)
        except (ValueError, OverflowError):
            has_comma = isinstance(value, str) and re.fullmatch(r"[-\d. ]+,[\d., ]+", value[:100])
            advice = f"; write it with {self.notation}, and no commas" if has_comma else ""
            raise BadValue(f"{brief(value)} is not {self.noun}{advice}", "invalid_input_type") from None
        if number < self.min:
            raise BadValue(f"{brief(number)} is below the minimum of {self.min}", "value_smaller_than_min")
        if number > self.max:
            raise BadValue(f"{brief(number)} is above the maximum of {self.max}", "value_bigger_than_max")
        return number

    def describe(self) -> str:
        return f"{self.socket}, {self.min} to {self.max}"


@dataclass(frozen=True)
class Int(Number):
    is_seed: bool = False
    socket = "INT"
    noun = "a whole number"
    notation = "digits alone"

    def parse(self, value: float | str) -> int:
        if isinstance(value, float) and not value.is_integer():
            raise ValueError
        return int(value.removesuffix(".0") if isinstance(value, str) else value)  # as pandas writes a column with gaps


@dataclass(frozen=True)
class Float(Number):
    socket = "FLOAT"
    noun = "a finite number"
    notation = "a decimal point"

    def parse(self, value: float | str) -> float:
        if not math.isfinite(number := float(value)):
            raise ValueError
        return number


@dataclass(frozen=True)
class Flag(Kind):
    socket = "BOOLEAN"

    def coerce(self, value: object, folders: Folders) -> bool:
        if not isinstance(flag := self.parsed(str(value)), bool):
            raise BadValue(f"{brief(value)} is not true or false", "invalid_input_type")
        return flag

    def parsed(self, text: str) -> object:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)


@dataclass(frozen=True)
class Text(Kind):
    multiline: bool = False
    socket = "STRING"

    def coerce(self, value: object, folders: Folders) -> str:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise BadValue(f"{brief(value)} is not text", "invalid_input_type")
        text = str(value)
        if len(text) > limits.TEXT_CHARACTERS:
            raise BadValue(f"is longer than the limit of {limits.TEXT_CHARACTERS:,} characters")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BadValue(f"holds a broken character at position {error.start + 1}") from None
        return text


@dataclass(frozen=True, kw_only=True)
class TextNamingFiles(Text):
    """Text in which `mentions` finds the files it names, all of them in `folder`."""

    folder: str = field()
    mentions: Callable[[str, Folders], Iterable[Path]]

    def files(self, value: str, folders: Folders) -> list[Path]:
        return list(self.mentions(value, folders))

    def files_if_linked(self, folders: Folders) -> list[Path]:
        return [folders.find(self.folder, name) for name in folders.names(self.folder)]


@dataclass(frozen=True)
class Choice(Kind):
    options: Sequence[str]

    def coerce(self, value: object, folders: Folders) -> str:
        if not isinstance(value, str | int) or str(value) not in self.options:
            message = f"{brief(value)} is not one of {', '.join(self.options)}{did_you_mean(str(value), self.options)}"
            raise BadValue(message, "value_not_in_list")
        return str(value)

    def describe(self) -> str:
        return f"one of {', '.join(self.options)}"


@dataclass(frozen=True)
class File(Kind):
    """A name within `folder`. The node gets the path."""

    folder: str = field()
    usual: str | None = None  # the input's default, which cannot stand in the signature because it is not yet a path

    def coerce(self, value: object, folders: Folders) -> Path:
        return folders.find(self.folder, Text().coerce(value, folders))

    def files(self, value: Path, folders: Folders) -> list[Path]:
        return [value]

    def describe(self) -> str:
        return f"a file in {self.folder}/"


@dataclass(frozen=True)
class Folder(File):
    def coerce(self, value: object, folders: Folders) -> Path:
        return folders.find_folder(self.folder, Text().coerce(value, folders))

    def describe(self) -> str:
        return f"a folder in {self.folder}/"
