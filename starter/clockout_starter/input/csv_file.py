"""Reading a table of inputs as a spreadsheet saves it: a header that names the arguments, and a task in each row."""

import contextlib
import csv
import io
import itertools
import json
import operator
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from clockout._app.published import Published
from clockout._cli.shared import say
from clockout._core.errors import InvalidInput
from clockout._core.text import counted, quoted
from clockout._values.allowance import max_payload
from clockout_starter.input.cells import Cells, Locale
from clockout_starter.input.columns import Column, columns_of, plain
from clockout_starter.input.decoding import CHUNK, MARKS, next_piece
from clockout_starter.input.task_file import Record

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 30
_KEPT_IN_MEMORY = 4 * 1024 * 1024

Row = tuple[int, list[str]]  # A line number and the cells that start there.


def records(text: Iterable[str], published: Published, shared: Mapping[str, Any], locale: Locale) -> Iterator[Record]:
    """`shared` has the arguments that need no column."""
    csv.field_size_limit(max_payload())
    lines = _lines(text)
    top = list(itertools.islice(lines, _LINES_SEARCHED))
    if not top:
        return
    skipped, delimiter = _find_header(top, published)
    rows = _rows(itertools.chain(top[skipped:], lines), skipped + 1, delimiter)
    line, header = next(rows, (0, []))
    if not header:
        return
    with _naming(line):
        columns = columns_of(header, published, shared)
    if left_out := [quoted(it.heading) for it in columns if it.is_left_out]:
        say(f"note: left out {', '.join(left_out)}, since {published.name} has no such argument")
    cells, headings = Cells(published, locale, delimiter if len(header) > 1 else None), list(map(plain, header))
    # Joined files repeat the header.
    rows = (it for it in rows if len(it[1]) != len(header) or any(map(operator.ne, map(plain, it[1]), headings)))
    for line, row in _surveyed(rows, columns, cells):
        with _naming(line):
            arguments = _arguments(columns, row, cells, shared)
        yield line, arguments


@contextlib.contextmanager
def _naming(line: int) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"line {line}: {error}") from None


def _surveyed(rows: Iterator[Row], columns: Sequence[Column], cells: Cells) -> Iterator[Row]:
    """The same rows, once `cells` has seen the whole of each column that has no annotation."""
    names = {at: it.argument for at, it in enumerate(columns) if it.argument and cells.needs_survey(it.argument)}
    if not names:
        yield from rows
        return
    with tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY) as kept:
        for line, row in rows:
            for at, name in names.items():
                cells.survey(name, row[at].strip() if at < len(row) else "")
            kept.write(json.dumps([line, row]).encode() + b"\n")
        kept.seek(0)
        yield from map(json.loads, kept)


def _check_size(size: int, line: int) -> None:
    if size > 2 * max_payload() + CHUNK:  # A quotation mark is written twice.
        raise InvalidInput(f"line {line} is over the payload limit of {max_payload():,} bytes")


def _lines(text: Iterable[str]) -> Iterator[str]:
    """Each with its line end. One that is too long is refused before the rest of it is read."""
    last, count, pieces = "", 0, filter(None, text)
    while piece := next_piece(pieces, len(last)):
        *whole, last = io.StringIO(last + piece, newline="").readlines()
        yield from (line.strip(MARKS) for line in whole)
        count += len(whole)
        _check_size(len(last), count + 1)
    if last:
        yield last.strip(MARKS)


def _rows(lines: Iterable[str], first_line: int, delimiter: str) -> Iterator[Row]:
    """Those that are not blank, each with the line on which it starts. A quoted cell may go on for many lines."""
    line, size = first_line, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for text in lines:
            _check_size(size := size + len(text), line)
            yield text

    reader = csv.reader(measured(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, row
            line, size = first_line + reader.line_num, 0
    except csv.Error as error:
        raise InvalidInput(f"line {line}: {error}") from None


def _find_header(top: Sequence[str], published: Published) -> tuple[int, str]:
    """How many lines come before it, and its delimiter. It is the first line that names the most arguments."""
    known = set(map(plain, published.schema.get("properties", ())))
    top = [line[: min(CHUNK, csv.field_size_limit())] for line in top]
    lines = [at for at, line in enumerate(top) if plain(line) and not re.fullmatch(r'"?sep=."?\s*', line)] or [0]

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        line = top[choice[0]].rstrip("\r\n").replace("\0", "")
        cells = next(csv.reader([line], delimiter=choice[1]), [])
        return len(known.intersection(map(plain, cells))), len(cells) if not known else 0

    skipped, delimiter = max(itertools.product(lines if known else lines[:1], _DELIMITERS), key=fit)
    if above := [at for at in lines if at < skipped]:
        first = quoted(top[above[0]].strip())
        say(f"note: passed over {counted(len(above), 'line')} above the header, from {first} on")
    return skipped, delimiter


def _arguments(
    columns: Sequence[Column], row: Sequence[str], cells: Cells, shared: Mapping[str, Any]
) -> dict[str, Any]:
    """An empty cell leaves its argument to its default, if it has one."""
    found = {}
    for column, text in itertools.zip_longest(columns, row):
        name, text = column and column.argument, (text or "").strip()
        if text and not (column and column.heading):
            raise InvalidInput(f"{quoted(text)} is in a column that has no heading; does a cell lack its quotes?")
        # In `a,1,200,` under `code,count,notes`, half of the count would be left out with the notes.
        if text and column.is_left_out and len(row) > len(columns):
            raise InvalidInput("it has more cells than the header; does a cell lack its quotes?")
        if name and (text or (cells.is_required(name) and name not in shared)):
            found[name] = cells.value(name, text)
    return found
