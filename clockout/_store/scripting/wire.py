"""How a script's arguments and its reply travel.

A record is a `NamedTuple`, which Lua sees as a table with the same names. Its fields may be `str`, `bytes`, `int`,
`bool`, a `StrEnum`, a `list` of something, a record, a task's or a run's options, or any of those `| None`. None and
False are `false` in Lua. An optional text that is empty counts as None, and so does an optional record whose first
field is empty.
"""

import enum
import functools
import operator
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clockout._define.options import Options

Word = bytes | str | int | float

_READING = """local argv, at = ARGV, 0
local function word() at = at + 1; return argv[at] end
local function is_given() if argv[at + 1] == '' then at = at + 1; return false end; return true end
local function optional_word() at = at + 1; local it = argv[at]; return it ~= '' and it end
local function list_of(read) local items = {}; for i = 1, tonumber(word()) do items[i] = read() end; return items end"""


def flatten(values: Iterable[Any], words: list[Word]) -> None:
    """Append the arguments to `words`, in the order in which `lua_reader` takes them back."""
    for value in values:
        if value is None or value is False:
            words.append("")
        elif isinstance(value, (str, bytes)):
            words.append(value)
        elif isinstance(value, tuple):
            flatten(value, words)
        elif isinstance(value, list):
            words.append(len(value))
            flatten(value, words)
        elif isinstance(value, Options):
            words += value.for_scripts
        else:
            words.append(int(value))


def lua_reader(arguments: dict[str, Any]) -> str:
    """Lua that reads `ARGV` into the table `args`."""
    return f"local args do\n{_READING}\nargs = {_lua_table(arguments)} end"


def _lua_table(fields: dict[str, Any]) -> str:
    return "{" + ", ".join(f"{name} = {_lua_value(kind)}" for name, kind in fields.items()) + "}"


def _lua_value(kind: Any) -> str:
    if (inner := _optional(kind)) is not None:
        value = _lua_value(inner)
        return "optional_word()" if value == "word()" else f"is_given() and {value}"
    if typing.get_origin(kind) is list:
        value = _lua_value(typing.get_args(kind)[0])
        return "list_of(word)" if value == "word()" else f"list_of(function() return {value} end)"
    if is_record(kind):
        return _lua_table(kind.__annotations__)
    if isinstance(kind, type) and issubclass(kind, Options):
        return _lua_table({name: str | None for name, option in kind.declared.items() if option.for_scripts})
    return {bool: "word() ~= ''", int: "tonumber(word())"}.get(kind, "word()")


@functools.cache
def reader(kind: Any) -> Callable[[Any], Any]:
    """Turns a reply into the declared type. What Lua left out is None if it may be, and otherwise empty."""
    if (inner := _optional(kind)) is not None:
        read = reader(inner)
        return lambda reply: None if reply is None or reply == b"" else read(reply)
    if typing.get_origin(kind) is list:
        read = reader(typing.get_args(kind)[0])
        return lambda reply: list(map(read, reply)) if reply else []
    if is_record(kind):
        readers = [reader(field) for field in kind.__annotations__.values()]
        return lambda reply: tuple.__new__(kind, map(operator.call, readers, reply))
    if isinstance(kind, enum.EnumType):
        members: dict[bytes, Any] = {str(member).encode(): member for member in kind}  # type: ignore[var-annotated]
        return lambda reply: members.get(reply) or kind(reply.decode())
    plain: dict[Any, Callable[[Any], Any]] = {str: _text, int: _number, bool: bool, float: float}
    return plain.get(kind, _as_it_is)


def _text(reply: bytes | None) -> str:
    return reply.decode(errors="replace") if reply else ""


def _number(reply: bytes | int | None) -> int:
    return int(reply) if reply else 0


def _as_it_is(reply: Any) -> Any:
    return reply


def named_types(kinds: Iterable[Any]) -> Iterator[type]:
    """The records and enums that these types are made of."""
    for kind in kinds:
        if is_record(kind) or isinstance(kind, enum.EnumType):
            yield kind
        yield from named_types(kind.__annotations__.values() if is_record(kind) else typing.get_args(kind))


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple)


def _optional(kind: Any) -> Any:
    """The X of `X | None`."""
    parts = typing.get_args(kind) if isinstance(kind, types.UnionType) else ()
    return parts[0] if type(None) in parts else None
