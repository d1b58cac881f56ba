"""Reading a table of inputs as a spreadsheet saves it: a header that names the arguments, and a task in each row."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from clockout._cli.shared import say
from clockout._core.errors import InvalidInput
from clockout._core.limits import max_payload
from clockout._core.text import counted, inert, quoted, suggest
from clockout._define.published import Published
from clockout_starter.input.cells import Cells, Locale
from clockout_starter.input.task_file import Record

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 30


def records(source: IO[bytes], published: Published, shared: Mapping[str, Any], locale: Locale) -> Iterator[Record]:
    """`shared` has the arguments that need no column."""
    csv.field_size_limit(max_payload())
    lines = _lines(source, locale.encoding)
    top = list(itertools.islice(lines, _LINES_SEARCHED))
    if not any(line.strip() for line in top):
        return
    skipped, delimiter = _find_header(top, published)
    reader = csv.reader(itertools.chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    cells, line = Cells(published, locale, delimiter), skipped + 1
    try:
        header = next(reader)
        columns = _columns(header, published, shared)
        line = skipped + reader.line_num + 1
        for row in reader:
            if any(cell.strip() for cell in row) and list(map(_plain, row)) != list(map(_plain, header)):
                yield line, _arguments(columns, row, cells, shared)
            line = skipped + reader.line_num + 1
    except (csv.Error, InvalidInput) as error:
        raise InvalidInput(f"line {line}: {error}") from None


def _lines(source: IO[bytes], encoding: str | None) -> Iterator[str]:
    buffered = io.BufferedReader(source)  # type: ignore[type-var]
    try:
        name = codecs.lookup(encoding or json.detect_encoding(buffered.peek(4)[:4])).name
        text = io.TextIOWrapper(buffered, name, newline="")
    except LookupError:
        raise InvalidInput(f"there is no encoding {quoted(encoding)}") from None
    try:
        yield from (line.strip("\ufeff\x1a") for line in text)
    except UnicodeError:
        advice = 'Save it as "CSV UTF-8", or name its encoding, as in --encoding cp1252'
        raise InvalidInput(f"it is not {name.upper().removesuffix('-SIG')}. {advice}") from None


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _find_header(top: Sequence[str], published: Published) -> tuple[int, str]:
    """How many lines come before it, and its delimiter. It is the first line that names the most arguments."""
    known = set(map(_plain, published.schema.get("properties", ())))
    lines = [at for at, line in enumerate(top) if _plain(line) and not re.fullmatch(r'"?sep=."?\s*', line)] or [0]

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        line = top[choice[0]].rstrip("\r\n").replace("\0", "")[: csv.field_size_limit()]
        cells = next(csv.reader([line], delimiter=choice[1]), [])
        return len(known.intersection(map(_plain, cells))), len(cells) if not known else 0

    skipped, delimiter = max(itertools.product(lines if known else lines[:1], _DELIMITERS), key=fit)
    if above := [at for at in lines if at < skipped]:
        first = quoted(top[above[0]].strip())
        say(inert(f"note: passed over {counted(len(above), 'line')} above the header, from {first} on"))
    return skipped, delimiter


def _columns(header: Sequence[str], published: Published, shared: Mapping[str, Any]) -> list[str | None]:
    """The argument of each, or None for one that has no heading."""
    schema, columns = published.schema, list[str | None]()
    known = {_plain(name): name for name in schema.get("properties", ())}
    for heading in map(str.strip, header):
        name = heading if heading in known.values() else known.get(_plain(heading), heading)
        if name and name not in known.values() and schema.get("additionalProperties") is False:
            hint = suggest(heading, known.values()) or f" It takes: {', '.join(known.values()) or 'nothing'}."
            raise InvalidInput(f"the header has {quoted(heading)}, which is no argument of {published.name}.{hint}")
        if name and name in columns:
            raise InvalidInput(f"the header has {quoted(name)} twice")
        columns.append(name or None)
    if absent := [name for name in schema.get("required", ()) if name not in columns and name not in shared]:
        raise InvalidInput(f"the header has no column for {', '.join(absent)}, which {published.name} needs")
    return columns


def _arguments(
    columns: Sequence[str | None], row: Sequence[str], cells: Cells, shared: Mapping[str, Any]
) -> dict[str, Any]:
    """An empty cell leaves its argument to its default, if it has one."""
    found = {}
    for name, text in itertools.zip_longest(columns, row):
        text = (text or "").strip()
        if name is None and text:
            raise InvalidInput(f"{quoted(text)} is in a column that has no heading; does a cell lack its quotes?")
        if name and (text or (cells.is_required(name) and name not in shared)):
            found[name] = cells.value(name, text)
    return found
