"""How a time's zone and fold are written in its JSON form, which stays RFC 3339. `zones.py` puts them there.

They follow the microseconds as further digits, below a nanosecond: `0009557`, the fold, and two digits for each letter
of the zone's name. A reader that knows nothing of this drops them and has the right instant.
It would refuse the bracketed name of RFC 9557.
"""

import re
from typing import Any

DIGITS = "0009557"
MARK = DIGITS.encode()

_CLOCK = r"((?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d)"
_OFFSET = r"(Z|[+-][\d:]+|)"
UNMARKED = re.compile(rf"{_CLOCK}(?:\.(\d{{1,6}}))?{_OFFSET}")
MARKED = re.compile(rf"{_CLOCK}(\.\d{{6}}){DIGITS}([01])((?:\d\d)*){_OFFSET}")
_MARKED_IN_JSON = re.compile(rf'(?<!\\)"{MARKED.pattern}"'.encode())


def unmarked(plain: Any) -> Any:
    if isinstance(plain, str):
        found = MARKED.fullmatch(plain)
        return found[1] + found[2].removesuffix(".000000") + found[5] if found else plain
    if isinstance(plain, list):
        return [part if type(part) is float else unmarked(part) for part in plain]
    if isinstance(plain, dict):
        return {unmarked(key): unmarked(part) for key, part in plain.items()}
    return plain


def unmarked_json(text: bytes) -> bytes:
    return _MARKED_IN_JSON.sub(lambda it: b'"%b%b%b"' % (it[1], it[2].removesuffix(b".000000"), it[5]), text)


def for_people(text: str) -> str:
    """JSON text with no marks. JSON for programs keeps them, so that a value which is sent again keeps its zone."""
    return unmarked_json(text.encode(errors="surrogatepass")).decode(errors="surrogatepass") if DIGITS in text else text
