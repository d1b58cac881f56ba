"""Making other people's text safe to store and to show, and putting counts, sizes and times into words."""

import difflib
import re
from collections.abc import Iterable, Sequence

_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)\S{1,1024}@")
_QUERY_PASSWORD = re.compile(r"([?&]\w{0,20}password=)[^&\s'\"]*")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROLS_IN_LINES = re.compile(_CONTROLS.pattern.replace("\x00-\x1f", "\x00-\x08\x0b-\x1f"))


def redact(text: str) -> str:
    """Hide the password of every URL in the text."""
    if "://" not in text:
        return text
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


def inert(text: str, *, lines: bool = False) -> str:
    """Spell out whatever a terminal would obey. With `lines`, line breaks and tabs are kept."""
    return (_CONTROLS_IN_LINES if lines else _CONTROLS).sub(lambda found: ascii(found[0])[1:-1], text)


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text, and spell out what UTF-8 cannot hold."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [... {len(text) - 2 * half:,} characters cut ...] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode()


def quoted(value: object) -> str:
    """A short `repr`, for an error message."""
    try:
        text = redact(repr(value))
    except ValueError:
        return "a number too long to show"
    return text if len(text) <= 60 else f"{text[:57]}..."


def suggest(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, if one is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(size: int) -> str:
    for unit, name in ((2**30, "GB"), (2**20, "MB"), (2**10, "KB")):
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return counted(size, "byte")


def span(seconds: float) -> str:
    """A length of time as people say it: 40ms, 3.2s, 5m10s, 2h05m, 3d04h."""
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def first_few(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    return separator.join([*items[:most], "..."] if len(items) > most else items)
