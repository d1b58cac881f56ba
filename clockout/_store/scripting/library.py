"""The Lua files, and linking a script with the library functions that it uses.

Every `.lua` file in a folder named `lib` is library. Its top-level functions and values have names that are unique
among them all, and a script gets only those that it reaches, since Redis builds each anew on every call.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
STRING = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""

_COMMENT = re.compile(rf"({STRING})|--.*")
_DEFINITION = re.compile(r"function (\w+)\(|(\w+) = ")
_NAME = re.compile(rf"{STRING}|(?<![\w.])([A-Za-z_]\w*)\b(?! = )")


class Line(NamedTuple):
    place: str  # As in `tasks/enqueue.lua:12`.
    text: str


def read(file: Path) -> list[Line]:
    """Its lines of code, without comments."""
    name = file.relative_to(ROOT).as_posix()
    lines = [_COMMENT.sub(lambda found: found[1] or "", text).rstrip() for text in file.read_text().splitlines()]
    return [Line(f"{name}:{number}", text) for number, text in enumerate(lines, 1) if text]


@functools.cache
def _definitions() -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for file in sorted(ROOT.glob("**/lib/*.lua")):
        for line in read(file):
            if start := _DEFINITION.match(line.text):
                name = start[1] or start[2]
                if name in found:
                    raise SyntaxError(f"{line.place}: {name} is already defined at {found[name][0].place}")
                found[name] = []
            found[name].append(line)
    return found


def link(script: list[Line]) -> list[Line]:
    """The script after all that it uses, each value after those that it is made from."""
    definitions, names, lines = _definitions(), [], list[Line]()

    def add(code: list[Line]) -> None:
        for name in _NAME.findall("\n".join(line.text for line in code)):
            if name in definitions and name not in names:
                names.append(name)
                add(definitions[name])
        lines.extend(code)

    add(script)
    return [Line("the library", f"local {', '.join(names)}"), *lines] if names else lines
