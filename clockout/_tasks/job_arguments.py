"""A plain RQ job's arguments, from its description. Those in its data are a pickle, which is never opened here.

Unless it is given another, RQ describes a job as `shop.bill(7, 'EUR', note='a long te...)`, with each value's `repr`.
"""

import ast
import json
import re
from typing import Any

_CALL = re.compile(r"[\w.<>]+\((.*)\)", re.DOTALL)
_KEYWORD = re.compile(r"(\w+)=")
_END = re.compile(r", |\Z")
# RQ cuts a `repr` to this length, and adds three dots.
_LONGEST = 75


def described_in(description: str) -> dict[str, Any] | None:
    """A value that was cut, or is no literal, stays as its text. None if the description is not RQ's own."""
    if not (call := _CALL.fullmatch(description)):
        return None
    text, at = call[1], 0
    found: dict[str, Any] = {}
    while at < len(text):
        keyword = _KEYWORD.match(text, at)
        at = keyword.end() if keyword else at
        value, length = _first_value(text[at : at + _LONGEST + len("..., ")])
        if keyword:
            found[keyword[1]] = value
        else:
            found.setdefault("*args", []).append(value)
        at += length + len(", ")
    return found


def _first_value(text: str) -> tuple[Any, int]:
    """And the length of its text."""
    starts = [text[: end.start()] for end in _END.finditer(text) if end.start() <= _LONGEST]
    for start in starts:
        try:
            return json.loads(json.dumps(ast.literal_eval(start), allow_nan=False, default=repr)), len(start)
        except (ValueError, SyntaxError, TypeError):
            if not start.startswith(("'", '"')) and sum(map(start.count, "([{<")) == sum(map(start.count, ")]}>")):
                return start, len(start)
    is_cut = text.startswith("...", _LONGEST)
    start = text[: _LONGEST + len("...")] if is_cut or not starts else starts[0]
    return start, len(start)
