"""The Lua files, and linking a script with the library functions that it uses.

Every `.lua` file in a folder named `lib` is library. Its top-level functions and values have names that are unique
among them all, and a script gets only those that it reaches.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from clockout._redis.scripts.layers import layer_of

ROOT = Path(__file__).parents[2]
PROLOGUE = "_redis/scripts/prologue.lua"
STRING = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""

# Where a name stands for itself: not after the `.` or `:` of a field or method, but after the operator `..`.
NAME_START = r"(?:(?<![\w.:])|(?<=\.\.))"

_COMMENT = re.compile(rf"({STRING})|--.*")
# Outside quotes and comments: a long bracket, or a quote that its line does not close.
_MAY_SPAN_LINES = re.compile(rf"""(?=['"[-])(?:{STRING}|((?:--)?\[=*\[|['"])|--.*)""")
_DEFINITION = re.compile(r"function (\w+)\(|(\w+) = ")
_NAME = re.compile(rf"{STRING}|{NAME_START}([A-Za-z_]\w*)\b( = )?")
_WORD = re.compile(r"\w+")

_LOCALS = re.compile(r"(?:\blocal (?:function )?|\bfor |\bfunction \w*\()(\w+(?:, \w+)*)")
# Built at once, since a look-up that fails first costs more than building.
_NEARLY_ALWAYS_USED = ("whole", "ring", "bells_rung", "micros_now")


class Line(NamedTuple):
    place: str  # As in `_tasks/lua/enqueue.lua:12`.
    text: str


def read(file: Path) -> list[Line]:
    """Its lines of code, without comments."""
    name = file.relative_to(ROOT).as_posix()
    whole = file.read_text(encoding="utf-8")
    for found in _MAY_SPAN_LINES.finditer(whole):
        if opening := found[1]:
            number = whole.count("\n", 0, found.start()) + 1
            raise SyntaxError(
                f"{name}:{number}: {opening} opens a long comment or string, but scripts are read a line at a time. "
                "Begin each line of a comment with --, and close each quote on its line"
            )
    lines = [(_COMMENT.sub(r"\1", text) if "--" in text else text).rstrip() for text in whole.splitlines()]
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


def definition_of(name: str) -> list[Line]:
    return _definitions()[name]


def link(script: list[Line]) -> list[Line]:
    """The script, after the prologue and the part of the library that it reaches.

    Redis runs the whole text on every call, and building a function costs as much as a small command. So a library
    function is built when it is first looked up, in the table `lib`. So is a constant or a variable.
    """
    definitions, reached = _definitions(), dict[str, None]()

    def reach(code: list[Line]) -> None:
        for name in (name for line in code for name in _cut_at_names(line.text)[1::2]):
            if layer_of(home := definitions[name][0].place) > layer_of(code[0].place):
                raise SyntaxError(f"{code[0].place}: {name} is in a higher layer, at {home}. See layers.py")
            if name not in reached:
                reached[name] = None
                reach(definitions[name])
                reached[name] = reached.pop(name)  # After the values that it is made from.

    reach(script)
    _refuse_shadows([*script, *(line for name in reached for line in definitions[name])])
    lazy = [name for name in reached if name not in _NEARLY_ALWAYS_USED]
    numbers = {name: number for number, name in enumerate(lazy, 1)}
    eager = [name for name in reached if name not in lazy]
    lines = [_ours(f"local {name}") for name in eager] + [line for name in eager for line in definitions[name]]
    if lazy:
        lines.append(_ours("local lib = setmetatable({}, {__index = function(lib, number) local made"))
        lines += _building(lazy, numbers)
        lines.append(_ours("lib[number] = made return made end})"))

    def qualified(line: Line) -> Line:
        if len(parts := list(_cut_at_names(line.text))) == 1:
            return line
        parts[1::2] = [f"lib[{numbers[name]}]" if name in numbers else name for name in parts[1::2]]
        return Line(line.place, "".join(parts))

    return read(ROOT / PROLOGUE) + [qualified(line) for line in (*lines, *script)]


@functools.cache
def _cut_at_names(text: str) -> tuple[str, ...]:
    """Every second part is a name of the library's. Before ` = `, the name of a function is that of a table's field."""
    definitions, parts, at = _definitions(), list[str](), 0
    for found in () if definitions.keys().isdisjoint(_WORD.findall(text)) else _NAME.finditer(text):
        if found[1] in definitions and not (found[2] and _is_function(definitions[found[1]])):
            parts += text[at : found.start()], found[1]
            at = found.end(1)
    return *parts, text[at:]


def _refuse_shadows(code: list[Line]) -> None:
    """Linking would take such a local for the library's."""
    for line in code:
        if name := _shadowed_in(line.text):
            raise SyntaxError(f"{line.place}: {name} is already defined at {_definitions()[name][0].place}")


@functools.cache
def _shadowed_in(text: str) -> str | None:
    return next((it for names in _LOCALS.findall(text) for it in names.split(", ") if it in _definitions()), None)


def _building(names: list[str], numbers: dict[str, int]) -> list[Line]:
    """Lua that finds the one of these that has the `number`, by halving, and builds it as `made`."""
    if len(names) > 1:
        lower, upper = names[: len(names) // 2], names[len(names) // 2 :]
        test = _ours(f"if number < {numbers[upper[0]]} then")
        return [test, *_building(lower, numbers), _ours("else"), *_building(upper, numbers), _ours("end")]
    first, *rest = _definitions()[names[0]]
    start = first.text.replace(f"function {names[0]}(", "function(", 1).removeprefix(f"{names[0]} = ")
    return [first._replace(text=f"made = {start}"), *rest]


def _ours(text: str) -> Line:
    return Line("the library", text)


def _is_function(definition: list[Line]) -> bool:
    return definition[0].text.startswith("function ")
