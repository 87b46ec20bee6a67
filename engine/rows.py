"""Tables of inputs: JSON Lines, or CSV with a heading."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path

from latentloom.engine import limits
from latentloom.engine.errors import InvalidWorkflow, LatentloomError, brief, malformed
from latentloom.engine.formats import strict_json
from latentloom.engine.sweeps import Row

DELIMITERS = ",;\t|"
TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)


def read(path: Path) -> list[Row]:
    try:
        if path.stat().st_size > limits.WORKFLOW_BYTES:
            raise malformed(f"{path} is larger than the limit of {limits.WORKFLOW_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise LatentloomError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise malformed(
            f'{path} is not UTF-8 text (see byte {error.start}); save it as UTF-8, or as "CSV UTF-8"'
        ) from None
    if "\0" in text:
        raise malformed(f"{path} is not UTF-8 text; save it as UTF-8")
    start = text.lstrip()[:1]
    is_lines = start == "{" or path.suffix.lower() in (".jsonl", ".ndjson")
    reader = _json_list if start == "[" else _json_lines if is_lines else _csv
    if not (rows := list(islice(reader(text, path.name), limits.SWEEP_CELLS + 1))):
        raise malformed(f"{path} has no rows of values")
    if reader is _csv and len(rows) > 1 and TOTAL.fullmatch(str(next(iter((last := rows[-1]).values.values()), ""))):
        fault = f"line {last.number} looks like a spreadsheet's total; delete it, or move it up if it is meant to run"
        rows[-1] = Row(last.number, {}, fault)
    return rows


def row_of(number: int, document: object) -> Row:
    if not isinstance(document, Mapping):
        return Row(number, {}, "it is not a JSON object")
    return Row(number, {name: value for name, value in document.items() if value is not None})


def _json_lines(text: str, name: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield row_of(number, strict_json.parse(line.encode(), name, number))
        except InvalidWorkflow as error:
            yield Row(number, {}, str(error))


def _json_list(text: str, name: str) -> Iterator[Row]:
    return (row_of(number, one) for number, one in enumerate(strict_json.parse(text.encode(), name), 1))


def _csv(text: str, name: str) -> Iterator[Row]:
    """An empty field leaves that input as the workflow has it."""
    first = next((line for line in text.split("\n") if line.strip(DELIMITERS + " ")), "")
    delimiter = max(DELIMITERS, key=first.count)  # names of inputs hold none of these, though prompts do
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    heading: list[str] = []
    while True:
        number = reader.line_num + 1
        try:
            fields = [field.strip() for field in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            fault = f"{name} is not valid CSV from line {number}; is a quote unpaired? ({error})"
            if reader.line_num > number or not heading:  # it has run on into other rows
                raise malformed(fault) from None
            yield Row(number, {}, fault)
            continue
        if heading and any(fields):
            yield _record(number, heading, fields, delimiter)
        elif any(fields) and fields[0] != "sep=":  # the line that tells Excel the delimiter
            heading = fields
            if twice := [key for key, count in Counter(filter(None, map(str.lower, heading))).items() if count > 1]:
                raise malformed(f"{name} has two columns called {brief(twice[0])}")


def _record(number: int, heading: list[str], fields: list[str], delimiter: str) -> Row:
    pairs = list(zip_longest(heading[: len(fields)], fields, fillvalue=""))
    if any(field and not name for name, field in pairs):
        advice = f"put the names of inputs in the first line, and text that holds {delimiter!r} in double quotes"
        return Row(number, {}, f"line {number} has more values than the heading {brief(heading)}; {advice}")
    return Row(number, {name: field for name, field in pairs if field})
