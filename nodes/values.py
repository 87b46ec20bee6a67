"""Plain numbers and text."""

from typing import Annotated, Literal

from latentloom.engine import outputs
from latentloom.engine.context import Context
from latentloom.engine.events import Saved
from latentloom.engine.inputs import Int, Text
from latentloom.engine.node import node
from latentloom.nodes.types import FilePrefix

Lines = Annotated[str, Text(multiline=True)]


@node("PrimitiveInt", category="values")
def primitive_int(value: Annotated[int, Int(1 - 2**63, 2**63 - 1, is_seed=True)] = 0) -> int:
    """One whole number for several nodes."""
    return value


@node("PrimitiveFloat", category="values")
def primitive_float(value: float = 0.0) -> float:
    """One number for several nodes."""
    return value


@node("PrimitiveBoolean", category="values")
def primitive_boolean(value: bool = False) -> bool:
    """One switch for several nodes."""
    return value


@node("PrimitiveString", category="values")
def primitive_string(value: str = "") -> str:
    """One line of text for several nodes."""
    return value


@node("PrimitiveStringMultiline", category="values")
def primitive_string_multiline(value: Lines = "") -> str:
    """One text for several nodes."""
    return value


@node("StringConcatenate", category="values")
def string_concatenate(string_a: Lines = "", string_b: Lines = "", delimiter: str = "") -> str:
    """Two texts as one."""
    return string_a + delimiter + string_b


@node("SaveText", category="values", hands_on="text")
def save_text(
    *,
    text: str,
    filename_prefix: FilePrefix = "Latentloom",
    format: Literal["txt", "csv", "md", "json"] = "txt",
    context: Context,
) -> Saved:
    """Write text, such as a metric's, to the output folder as it is. `format` is the file's suffix."""
    prefix = outputs.expand(filename_prefix)
    return Saved("texts", (outputs.save(context.folders, "output", prefix, f".{format}", text.encode()),))
