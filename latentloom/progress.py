"""A run's events on the terminal."""

import sys
from typing import Any

from tqdm import tqdm

from latentloom.engine import outputs
from latentloom.engine.events import Event, NodeFinished, NodeStarted, Planned, Progress
from latentloom.engine.validation import Program

BAR = "{desc} {percentage:3.0f}% |{bar}| {n}/{total}, {remaining} left{postfix}"


class TerminalProgress:
    """Paths of saved files go to standard output, for scripts; everything else to standard error."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.bar: tqdm[Any] | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case Planned(cached, to_run):
                print(f"{len(to_run)} to run, {len(cached)} cached", file=sys.stderr)
            case NodeStarted(node) if sys.stderr.isatty():
                print(f"{self.label(node)} ...", end="\r", file=sys.stderr)
            case Progress(node, done, total, _, loss):
                if self.bar is None:
                    self.bar = tqdm(desc=self.label(node), total=total, initial=done, bar_format=BAR, leave=False)
                if loss is not None:
                    self.bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
                self.bar.update(done - self.bar.n)
            case NodeFinished(node, seconds, saved):
                self.close()
                print(f"{self.label(node)} {seconds:.2f} s", file=sys.stderr)
                for file in saved.files if saved else ():
                    print(outputs.path_of(self.program.folders, file), flush=True)

    def label(self, node: str) -> str:
        return f"{node} ({self.program.steps[node].type.name})"

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
