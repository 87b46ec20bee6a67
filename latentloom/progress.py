"""A run's events on the terminal."""

import sys
from typing import Any, TextIO

from tqdm import tqdm

from latentloom.engine import outputs
from latentloom.engine.events import Event, NodeFinished, NodeStarted, Planned, Progress
from latentloom.engine.validation import Program

BAR = "{desc} {percentage:3.0f}% |{bar}| {n}/{total}, {remaining} left{postfix}"


class TerminalProgress:
    """Paths of saved files go to standard output, for scripts; everything else to standard error."""

    def __init__(self, program: Program, prefix: str = "") -> None:
        self.program, self.prefix = program, prefix
        self.bar: tqdm[Any] | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case Planned(cached, to_run):
                self.close()  # a lost worker's
                _say(f"{self.prefix}{len(to_run)} to run, {len(cached)} cached", sys.stderr)
            case NodeStarted(node) if sys.stderr.isatty() and not self.prefix:
                print(f"{self.label(node)} ...", end="\r", file=sys.stderr)
            case Progress(node, done, total, _, loss):
                if self.bar is None:
                    self.bar = tqdm(desc=self.label(node), total=total, initial=done, bar_format=BAR, leave=False)
                if loss is not None:
                    self.bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
                self.bar.update(done - self.bar.n)
            case NodeFinished(node, seconds, saved):
                self.close()
                _say(f"{self.label(node)} {seconds:.2f} s", sys.stderr)
                for file in saved.files if saved else ():
                    _say(outputs.path_of(self.program.folders, file), sys.stdout)

    def label(self, node: str) -> str:
        return f"{self.prefix}{node} ({self.program.steps[node].type.name})"

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


def _say(line: object, stream: TextIO) -> None:
    """Above the bars of the runs that overlap this one."""
    with tqdm.external_write_mode(stream):
        print(line, file=stream, flush=True)
