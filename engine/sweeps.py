"""One workflow run over many values: every combination of some axes, for every row of a table."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from latentloom.engine import limits
from latentloom.engine.errors import InvalidWorkflow, LatentloomError, brief, malformed
from latentloom.engine.formats import native
from latentloom.engine.graph import Graph
from latentloom.engine.validation import Program

ROW = "row"  # the name of the axis that counts a table's rows
NUMBER = r"\s*(-?[0-9]{1,30}(?:\.[0-9]{1,30})?)\s*"
RANGE = re.compile(rf"{NUMBER}\.\.{NUMBER}(?::{NUMBER})?")
Values = Mapping[str, object]
Axes = dict[str, list[object]]


@dataclass(frozen=True)
class Row:
    number: int  # its line in a file, or else its place from 1
    values: Values
    fault: str | None = None


@dataclass(frozen=True)
class Cell:
    place: Values  # its value on each axis, and its row's
    program: Program | None
    error: LatentloomError | None = None


def axes_of(over: Mapping[str, str | Iterable[object]]) -> Axes:
    axes, count = {}, 1
    for name, given in over.items():
        axes[name] = values_of(name, given)
        _check_count(count := count * len(axes[name]))  # here, since a few letters make a long range
    return axes


def values_of(name: str, given: str | Iterable[object]) -> list[object]:
    """Text is a list with commas, quoted as in CSV, in which FIRST..LAST and FIRST..LAST:STEP are ranges."""
    if isinstance(given, str):
        try:
            (parts,) = csv.reader([given], skipinitialspace=True, strict=True)
        except csv.Error as error:
            raise malformed(f"cannot read the values for {name}: {error}") from None
        if len(parts) > 1 and not parts[-1] and not given.rstrip().endswith('""'):  # a comma at the end
            parts.pop()
        given = (value for part in parts for value in _expanded(name, part.strip()))
    if not isinstance(given, Iterable):
        raise malformed(f"the values for {name} are a list or text, not {brief(given)}")
    if not (values := list(itertools.islice(given, limits.SWEEP_CELLS + 1))):
        raise malformed(f"there are no values to sweep {name} over")
    return values


def _expanded(name: str, part: str) -> Iterable[object]:
    if not (match := RANGE.fullmatch(part)):
        return [part]
    first, last, step = Decimal(match[1]), Decimal(match[2]), abs(Decimal(match[3] or 1))
    if not step:
        raise malformed(f"the range {brief(part)} for {name} has a step of zero")
    numbers = (first + place * step.copy_sign(last - first) for place in range(int(abs(last - first) / step) + 1))
    return (int(number) if number == int(number) else float(number) for number in numbers)


def cells_of(
    graph: Graph, axes: Axes, rows: Sequence[Row] | None, check: Callable[[Values], Program]
) -> tuple[Axes, list[Cell]]:
    """All the axes, and the cells with the last axis varying fastest. A bad row fails alone; a bad axis raises."""
    whole: Axes = axes if rows is None else {ROW: [row.number for row in rows], **axes}
    _check_shape(graph, axes, rows or (), math.prod(map(len, whole.values())))
    cells = []
    for row in rows or [Row(0, {})]:
        shown = {name: value for name, value in row.values.items() if isinstance(value, str | int | float)}
        for combination in itertools.product(*axes.values()):
            values = dict(zip(axes, combination, strict=True))
            place = values if rows is None else {ROW: row.number, **shown, **values}
            try:
                if row.fault:
                    raise malformed(row.fault)
                cells.append(Cell(place, check({**row.values, **values})))
            except InvalidWorkflow as error:
                if rows is None:
                    raise
                cells.append(Cell(place, None, error))
    if cells[0].error and not any(cell.program for cell in cells):
        raise cells[0].error
    notices = next(cell.program.graph.notices for cell in cells if cell.program)
    if idle := [notice for notice in notices if notice.code == "no_effect" and notice.input in axes]:
        raise InvalidWorkflow(*idle)
    return whole, cells


def _check_count(count: int) -> None:
    if not 0 < count <= limits.SWEEP_CELLS:
        has = "more" if count else 0
        raise malformed(f"a sweep has from 1 to {limits.SWEEP_CELLS:,} cells, and this one has {has}")


def _check_shape(graph: Graph, axes: Axes, rows: Sequence[Row], count: int) -> None:
    if not (axes or rows):
        raise malformed("there is nothing to sweep: give values for an input, or some rows")
    _check_count(count)

    def size_of(name: str, value: object) -> int:
        return len(name) + len(str(value)) * max(1, len(graph.targets(name)))

    size = len(str(native.write(graph))) + sum(max(size_of(name, one) for one in axes[name]) for name in axes)
    size += max((sum(itertools.starmap(size_of, row.values.items())) for row in rows), default=0)
    if count * size > limits.SWEEP_BYTES:
        raise malformed(f"the sweep's workflows add up to over the limit of {limits.SWEEP_BYTES >> 20} MB")
    graph.with_values(dict.fromkeys(axes, 0))  # raises if one is not an input
    setters = {ROW: ROW} if rows else {}
    for name in (*axes, *{name for row in rows for name in row.values}):
        targets = [*map(str, graph.targets(name)), *[name] * (name in axes)]
        if twice := [setters[target] for target in targets if target in setters]:
            raise malformed(f"{twice[0]} and {name} set the same input")
        setters |= dict.fromkeys(targets if name in axes else (), name)


def running_order(cells: Sequence[Cell]) -> list[tuple[int, Program]]:
    """The valid cells by index, with those together that share models, and within them those that share early work."""
    ranks: dict[tuple[str, str], int] = {}

    def key(program: Program) -> list[int]:
        steps = sorted(program.steps.values(), key=lambda step: not step.type.runs_early)
        return [ranks.setdefault((step.id, repr(step.literals)), len(ranks)) for step in steps]

    valid = [(index, cell.program) for index, cell in enumerate(cells) if cell.program]
    return sorted(valid, key=lambda pair: key(pair[1]))


def label(place: Values) -> str:
    return ", ".join(f"{name} {value!s:.60}" for name, value in place.items())
