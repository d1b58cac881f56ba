"""Replacing the names that Python declares with what they stand for, so that they cost nothing when a script runs.

    Key.timers, Const.format, Polling.OPEN    the value
    Task.status                               the field's stored name
    Task.key(id)                              the hash's key
    Task.get(id, 'status')                    HGET
    local task = Task.read(id, 'status')      HMGET, as a table with those names; `try_read` allows a key of any type
    Task.set(id, {status = 'queued'})         HSET
    Task.add(id, 'failures', 1)               HINCRBY
    Task.clear(id, 'note', 'error')           HDEL
    Polled({claimed = tasks})                 a record, in the order in which Python reads it

A field whose name has a varying part is joined to it, as in `'last_call' .. poller`. Lines keep their numbers.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from clockout._redis.scripts.library import NAME_START, STRING
from clockout._redis.scripts.wire import is_record

_USE = re.compile(rf"{STRING}|(?=[aA-Z]){NAME_START}(args|[A-Z][a-z]\w*)\b(?! = )(?:\.(\w+))?(\()?")
_PUNCTUATION = re.compile(rf"{STRING}|[(){{}}\[\],]")
_ENTRY = re.compile(r"(\s*)(?:(\w+)|\[(.*?)\]) =(.*)", re.DOTALL)
_FIELD = re.compile(r"'(\w+)'")


class StoredHash:
    """Declares a hash: `KEY` is its name in `Keys`, and every other attribute is a field."""

    KEY: ClassVar[str]


class Undeclared(Exception):
    """Its arguments are the name, and the index of the line that uses it."""


class Expander:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names

    def expand(self, text: str) -> str:
        parts, at = [], 0
        while use := _USE.search(text, at):
            parts.append(text[at : use.start()])
            try:
                replacement, at = self._replace(use)
            except Undeclared as error:
                raise Undeclared(error.args[0], text.count("\n", 0, use.start())) from None
            parts.append(replacement)
        return "".join(parts) + text[at:]

    def _replace(self, use: re.Match[str]) -> tuple[str, int]:
        """What a use becomes, and where the text goes on after it."""
        name, member, opens = use.groups()
        if name is None:
            return use[0], use.end()
        owner = self._names.get(name)
        if owner is None:
            raise Undeclared(name)
        if not opens:
            if not hasattr(owner, member or ""):
                raise Undeclared(use[0])
            return use[0] if name == "args" else json.dumps(getattr(owner, member)), use.end()
        arguments, end = _split(use.string, use.end())
        if is_record(owner):
            return self._record(owner, arguments[0]), end
        local = re.search(r"\n *local (\w+) = $", "\n" + use.string[max(use.start() - 80, 0) : use.start()])
        return self._hash_call(owner, member, arguments, local and local[1]), end

    def _record(self, record: Any, table: str) -> str:
        given = {name: space + self.expand(value) for space, name, value in _entries(table)}
        for name in given.keys() - {f"'{field}'" for field in record._fields}:
            raise Undeclared(f"{record.__name__}.{name[1:-1]}")
        values = [given.get(f"'{field}'") for field in record._fields]
        return "{" + ", ".join("false" if value is None else f"({value}) or false" for value in values) + "}"

    def _hash_call(self, stored: type[StoredHash], method: str, arguments: list[str], variable: str | None) -> str:
        id, *rest = arguments
        key = f"{json.dumps(getattr(self._names['Key'], stored.KEY))} .. ({self.expand(id)})"

        def field(text: str) -> str:
            if not (named := _FIELD.search(text)) or not hasattr(stored, named[1]):
                raise Undeclared(f"{stored.__name__}.{named[1] if named else text}")
            return text.replace(named[0], json.dumps(getattr(stored, named[1])))

        def command(verb: str, words: list[str], function: str = "call") -> str:
            return f"{function}('{verb}', {key}, {','.join(words)})"

        match method:
            case "key":
                return f"({key})"
            case "get" | "clear":
                return command("HGET" if method == "get" else "HDEL", list(map(field, rest)))
            case "add":
                return command("HINCRBY", [field(rest[0]), self.expand(rest[1])])
            case "set":
                entries = _entries(rest[0])
                return command("HSET", [f"{space}{field(name)},{self.expand(value)}" for space, name, value in entries])
            case "read" | "try_read" if variable:
                reply = command("HMGET", list(map(field, rest)), "call" if method == "read" else "redis.pcall")
                table = ", ".join(f"{_FIELD.findall(text)[0]} = {variable}[{at}]" for at, text in enumerate(rest, 1))
                return f"{reply}; {variable} = {{{table}}}"
        raise Undeclared(f"{stored.__name__}.{method}")


def _split(text: str, start: int) -> tuple[list[str], int]:
    """The parts between the commas of a bracket that has just opened, and the index after its end."""
    parts, depth = [], 0
    for mark in _PUNCTUATION.finditer(text, start):
        if depth == 0 and mark[0] in (",", ")", "}"):
            parts.append(text[start : mark.start()])
            start = mark.end()
            if mark[0] != ",":
                break
        elif mark[0] in ("(", "{", "["):
            depth += 1
        elif mark[0] in (")", "}", "]"):
            depth -= 1
    return parts, start


def _entries(table: str) -> list[tuple[str, str, str]]:
    """For each entry of a table written out in place: the space before it, its key as an expression, and its value."""
    before, _, inside = table.partition("{")
    found = []
    for part in _split(inside, 0)[0]:
        if not (entry := _ENTRY.fullmatch(before + part)):
            raise Undeclared(part.strip())
        found.append((entry[1], entry[3] or f"'{entry[2]}'", entry[4]))
        before = ""
    return found
