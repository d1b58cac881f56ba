"""Tables that fit a terminal."""

import shutil
import sys
from collections.abc import Iterable, Sequence

from clockout._core.text import inert


def width(text: str) -> int:
    if text.replace("…", "").isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def fit(text: str, columns: int) -> str:
    if width(text) <= columns:
        return text
    text = text[: max(columns - 1, 0)]
    while text and width(text) >= columns:
        text = text[:-1]
    return text + "…"


def terminal_columns() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], columns: int | None = None) -> list[str]:
    """Aligned lines, with numbers to the right. In `columns`, the last is cut first, then the widest but for ids."""
    given = list(rows)
    numeric = [bool(given) and all(isinstance(row[at], int) for row in given) for at in range(len(headings))]
    cells = [list(headings), *([f"{it:,}" if isinstance(it, int) else inert(str(it)) for it in row] for row in given)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    if columns is not None:
        room = columns - 2 * (len(widths) - 1)
        widths[-1] = min(widths[-1], max(room - sum(widths[:-1]), 12))
        cuttable = [at for at, heading in enumerate(headings) if heading != "ID"]
        while sum(widths) > room and widths[widest := max(cuttable, key=widths.__getitem__)] > 4:
            widths[widest] -= 1
    lines = []
    for row in cells:
        parts = []
        for cell, size, right in zip(row, widths, numeric, strict=True):
            cell = fit(cell, size)
            gap = " " * (size - width(cell))
            parts.append(gap + cell if right else cell + gap)
        lines.append("  ".join(parts).rstrip())
    return lines


def listing(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """A table that fits the terminal, or nothing if there are no rows."""
    return table(headings, rows, terminal_columns()) if rows else []
