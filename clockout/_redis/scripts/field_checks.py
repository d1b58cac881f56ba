"""Refusing the use of a field that Lua would silently give as nil."""

import itertools
import re

from clockout._redis.scripts.library import NAME_START, STRING, Line, definition_of

_READ = re.compile(r"( *)local (\w+) = ([A-Z]\w*)\.(?:try_)?read\(")
_TASK_USE = re.compile(rf"(?=\(?task)(?:{NAME_START}task\.(\w+)|\(task, \{{([^}}]*))")
_STRING = re.compile(STRING)


def refuse_misspelt(code: list[Line]) -> None:
    """A variable named `task` is always a loaded task, whose fields record.lua lists."""
    known = {name[1:-1] for line in definition_of("TASK_FIELDS") for name in _STRING.findall(line.text)}
    text = _STRING.sub("''", "\n".join(line.text for line in code))
    for use in _TASK_USE.finditer(text):
        for name in [use[1]] if use[1] else re.findall(r"(\w+) = ", use[2]):
            if name not in known:
                place = code[text.count("\n", 0, use.start())].place
                raise NameError(f"{place}: a task has no field {name}; see TASK_FIELDS in record.lua")


def refuse_unread(code: list[Line]) -> None:
    """As in `local run = Run.read(id, 'status')`, followed by `run.name`.

    The check follows the variable to the end of its block, which it knows by the indentation. It does not follow the
    table into a function that is given it.
    """
    for at, line in enumerate(code):
        if not (read := _READ.match(line.text)):
            continue
        indent, variable, stored = read.groups()
        block = _block(code[at:], indent)
        known = _fields_in(block, read.end())
        use = re.compile(rf"{NAME_START}{variable}\.(\w+)\b((?:, [\w.]+)* = )?")
        for place, text in _where_it_is_seen(variable, block):
            for field, is_assigned in use.findall(text):
                if is_assigned:
                    known.add(field)
                elif field not in known:
                    raise NameError(
                        f"{place}: {variable}.{field} was not read; add it to {stored}.read at {line.place}"
                    )


def _block(code: list[Line], indent: str) -> list[Line]:
    return list(itertools.takewhile(lambda line: line.text.startswith(indent), code))


def _fields_in(block: list[Line], start: int) -> set[str]:
    """The quoted names in the bracket that opens just before `start`."""
    fields, depth = set(), 1
    for mark in re.findall(rf"{STRING}|[()]", "\n".join(line.text for line in block)[start:]):
        depth += {"(": 1, ")": -1}.get(mark, 0)
        if not depth:
            break
        fields.add(mark[1:-1])
    return fields


def _where_it_is_seen(variable: str, block: list[Line]) -> list[Line]:
    """The block's lines without their strings, but for those in which the name is another variable's."""
    local = re.compile(rf"\blocal (?:\w+, )*{variable}\b")
    parameter = re.compile(rf"(?:\bfor |\bfunction ?\w*\()(?:\w+, )*{variable}\b")
    seen, hidden_from = [], None
    for number, (place, text) in enumerate(block):
        if hidden_from is None and variable not in text:
            continue
        text, depth = _STRING.sub("''", text), len(text) - len(text.lstrip())
        if hidden_from is not None and depth >= hidden_from:
            continue
        hidden_from = None
        if number and local.search(text):
            hidden_from = depth
        elif parameter.search(text):
            hidden_from = depth + 1
        else:
            seen.append(Line(place, text))
    return seen
