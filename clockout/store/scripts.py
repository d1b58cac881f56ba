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

from clockout._limits import MAX_HISTORY
from clockout.store import keys

_FOLDER = Path(__file__).parent / "lua"
_INCLUDE = re.compile(r"^-- include: (.*)$", re.MULTILINE)


def rq_exc_string(text: str) -> bytes:
    """A failure's text as RQ's result stream holds it."""
    return base64.b64encode(zlib.compress(text.encode(errors="backslashreplace")))


_CONSTANTS = {
    "format": keys.FORMAT,
    "own_list": keys.OWN_LIST,
    "max_history": MAX_HISTORY,
    "late_start": rq_exc_string("ScheduleToStartTimeout: no worker took the task in time").decode(),
    "late_close": rq_exc_string("ScheduleToCloseTimeout: the task did not finish in time").decode(),
}


@functools.cache
def source(name: str) -> str:
    if name.endswith("!"):
        return "#!lua flags=allow-oom\n" + source(name[:-1]).partition("\n")[2]
    keys.check_prefix()
    included: set[str] = set()

    def read(path: str) -> str:
        if path in included:
            return ""
        included.add(path)
        text = (_FOLDER / f"{path}.lua").read_text()
        return _INCLUDE.sub(lambda found: "".join(read(f"lib/{part}") for part in found[1].split(", ")), text)

    values = {"K": vars(keys.K), "C": _CONSTANTS}
    return re.sub(r"\b([KC])\.([a-z_]+)", lambda found: json.dumps(values[found[1]][found[2]]), read(name))


@functools.cache
def digest(name: str) -> str:
    return hashlib.sha1(source(name).encode(), usedforsecurity=False).hexdigest()
