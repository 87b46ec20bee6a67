"""The commands that check and run workflows."""

import argparse
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from latentloom.engine import pictures, sweeps
from latentloom.engine.errors import LatentloomError
from latentloom.engine.validation import Program
from latentloom.progress import TerminalProgress
from latentloom.session import Rows, Session
from latentloom.settings import Settings


def run(arguments: argparse.Namespace, settings: Settings) -> None:
    """run a workflow and save its pictures"""
    with Session(settings) as session:
        if arguments.sweep or arguments.rows or arguments.each:
            _run_many(session, arguments)
            return
        _mention_downloads([program := session.validate(arguments.file, dict(arguments.set))])
        if arguments.dry_run:
            _explain(session, program)
            return
        with closing(TerminalProgress(program)) as progress:
            session.execute(program, progress)


def _run_many(session: Session, arguments: argparse.Namespace) -> None:
    if len(over := dict(arguments.sweep)) < len(arguments.sweep):
        raise LatentloomError("an input is swept twice; give all its values at once, with commas")
    chosen = _pictures_in(arguments.each[1]) if arguments.each else []
    rows: Rows | None = [{arguments.each[0]: path} for path in chosen] or arguments.rows
    axes, cells = session.cells(arguments.file, dict(arguments.set), over, rows)
    _mention_downloads(cell.program for cell in cells if cell.program)

    def label(place: sweeps.Values) -> str:
        return sweeps.label({**place, sweeps.ROW: chosen[int(str(place[sweeps.ROW])) - 1].name} if chosen else place)

    for cell in (cell for cell in cells if cell.error):
        print(f"skipping {label(cell.place)}: {cell.error}", file=sys.stderr)
    if arguments.dry_run:
        for index, program in sweeps.running_order(cells):
            print(f"{label(cells[index].place)}:")
            _explain(session, program)
        _raise_failures([(label(cell.place), cell.error) for cell in cells])
        return
    with ExitStack() as displays:

        def follow(cell: sweeps.Cell, program: Program) -> TerminalProgress:
            return displays.enter_context(closing(TerminalProgress(program, f"{label(cell.place)}: ")))

        results = session.run_cells(cells, follow)
    if (arguments.sweep or arguments.rows) and (grid := session.save_grid(axes, results)):
        print(grid)
    _raise_failures([(label(result.values), result.error) for result in results])


def _raise_failures(runs: list[tuple[str, LatentloomError | None]]) -> None:
    if failures := [f"{label}: {error}" for label, error in runs if error]:
        raise LatentloomError("\n".join([*failures, f"{len(failures)} of the {len(runs)} runs failed"]))


def validate(arguments: argparse.Namespace, settings: Settings) -> None:
    """check a workflow without running it"""
    with Session(settings) as session:
        _mention_downloads([program := session.validate(arguments.file, dict(arguments.set))])
    print(f"{arguments.file} is valid: its outputs need {len(program.steps)} nodes")


def _pictures_in(folder: str) -> list[Path]:
    paths = sorted(path for path in Path(folder).expanduser().iterdir() if path.is_file() and path.name[0] != ".")
    chosen = [path for path in paths if pictures.has_picture_suffix(path)]
    print(f"{len(chosen)} of the {len(paths)} files in {folder} are pictures", file=sys.stderr)
    if not chosen:
        raise LatentloomError("there is nothing to run")
    return chosen


def _explain(session: Session, program: Program) -> None:
    for verdict in session.explain(program):
        print(f"{'run ' if verdict.runs else 'skip'}  {verdict.node} ({verdict.node_type}): {verdict.reason}")


def _mention_downloads(programs: Iterable[Program]) -> None:
    for path, terms in {one.path: one.terms for program in programs for one in program.downloads}.items():
        print(f"{terms} is not here yet; a run downloads it to {path.parent}", file=sys.stderr)
