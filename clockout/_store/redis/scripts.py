"""Assembling the Lua scripts.

`-- include: a, b` brings in `lua/lib/a.lua` and `b.lua`, once each. `K.name` becomes a key, and `C.name` a constant.
A script's first line says whether a full Redis runs it; a `!` after its name means that it should in any case.
"""

import base64
import functools
import hashlib
import json
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from clockout._core.limits import MAX_HISTORY
from clockout._store import keys

REPEAT_WINDOW = 30  # The seconds within which a client may send a call again: its patience, and a timeout or two.

_FOLDER = Path(__file__).parents[1] / "lua"
_INCLUDE = re.compile(r"^-- include: (.*)$", re.MULTILINE)
_FUNCTION = re.compile(r"^local function (\w+)\(.*?^end$", re.MULTILINE | re.DOTALL)


def rq_exc_string(text: str) -> bytes:
    """A failure's text as RQ's result stream holds it."""
    return base64.b64encode(zlib.compress(text.encode(errors="backslashreplace")))


_CONSTANTS = {
    "format": str(keys.FORMAT),
    "repeat_window": REPEAT_WINDOW,
    "own_list": keys.OWN_LIST,
    "max_history": MAX_HISTORY,
    "late_start": rq_exc_string("ScheduleToStartTimeout: no worker took the task in time").decode(),
    "late_close": rq_exc_string("ScheduleToCloseTimeout: the task did not finish in time").decode(),
}


class Script(NamedTuple):
    text: str
    digest: str


@functools.cache
def load(name: str, for_fakeredis: bool = False) -> Script:
    flags, _, body = _assemble(name.removesuffix("!")).partition("\n")
    flags = "#!lua flags=allow-oom" if name.endswith("!") else flags
    text = body if for_fakeredis else f"{flags}\n{body}"  # It does not know that line, and never fills up.
    return Script(text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest())


def _assemble(name: str) -> str:
    keys.check_prefix()
    included: set[str] = set()

    def read(path: str) -> str:
        if path in included:
            return ""
        included.add(path)
        text = (_FOLDER / f"{path}.lua").read_text()
        return _INCLUDE.sub(lambda found: "".join(read(f"lib/{part}") for part in found[1].split(", ")), text)

    values = {"K": vars(keys.K), "C": _CONSTANTS}
    text = _without_unused_functions(re.sub(r"(?m)^ *--.*\n", "", read(name)))
    return re.sub(r"\b([KC])\.([a-z_]+)", lambda found: json.dumps(values[found[1]][found[2]]), text)


def _without_unused_functions(text: str) -> str:
    """Redis builds a closure for each function on every call. One can only be used below its definition."""
    for function in reversed(list(_FUNCTION.finditer(text))):
        if not re.search(rf"\b{function[1]}\b", text[function.end() :]):
            text = text[: function.start()] + text[function.end() :]
    return text
