"""Nodes that show which worker does what, and when. A gate is a file that the test makes."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from latentloom.engine import outputs
from latentloom.engine.events import Saved
from latentloom.engine.inputs import Folder
from latentloom.engine.node import Task
from latentloom.plugin import Context, File, node


def pass_through(gate, context):
    while not Path(gate).exists():
        context.progress(1, 2, b"preview")
        time.sleep(0.01)


@node("Hold", category="test")
def hold(gate: str, context: Context, text: str = "") -> str:
    """The worker's process and threads, once the gate is open."""
    pass_through(gate, context)
    return f"{os.getpid()} {os.environ.get('OMP_NUM_THREADS')}"


@node("SaveLate", category="test")
def save_late(text: str, gate: str, context: Context) -> Saved:
    """Write a text once the gate is open."""
    pass_through(gate, context)
    return Saved("texts", (outputs.save(context.folders, "output", "late", ".txt", text.encode()),))


@node("ReadModel", category="test")
def read_model(name: Annotated[Path, File("loras")]) -> str:
    """What a model's file says."""
    return name.read_text()


@node("ReadFolder", category="test")
def read_folder(folder: Annotated[Path, Folder("input")]) -> str:
    """What the files in a folder say."""
    return " ".join(path.read_text() for path in sorted(folder.rglob("*.txt")))


@dataclass
class Gathering(Task[str]):
    number: int
    likeness, room = None, 7

    def run(self, others):
        return [" ".join(str(task.number) for task in (self, *others))] * (1 + len(others))


@node("Gather", category="test", batches_over=("number",))
def gather(model: str, number: int = 0) -> Task[str]:
    """The numbers of the batch that it ran in."""
    return Gathering(number)
