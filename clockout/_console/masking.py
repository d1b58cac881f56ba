"""Hiding what looks like a secret, by the name that it goes under."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from clockout._cli.values import iso
from clockout._core.secret_names import WORDS, is_secret
from clockout._core.text import redact

HIDDEN = "***"

# As in `password=x`, `password: "x"` or `'password': 'x'`. After a bare colon there is usually only a sentence.
_SECRET_IN_TEXT = re.compile(
    rf"""((?:{WORDS})\w{{0,40}}(?:=|['"]: ?|: ?(?=['"]|Bearer |Basic )))"""
    r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(?:Bearer |Basic )?[^\s,;&)}]+)""",
    re.IGNORECASE,
)

# The rows of a large value have the same few keys.
_is_secret_key = functools.lru_cache(maxsize=1024)(is_secret)


def masked_text(text: str) -> str:
    return _SECRET_IN_TEXT.sub(_hide, redact(text)) if is_secret(text) else redact(text)


def _hide(found: re.Match[str]) -> str:
    quote = found[2][0] if found[2][0] in "'\"" else ""
    return f"{found[1]}{quote}{HIDDEN}{quote}"


def masked(value: Any) -> Any:
    """A model, or anything that holds some, as JSON data."""
    if isinstance(value, str):
        return masked_text(value)
    if value is None or type(value) in (int, float, bool):
        return value
    if isinstance(value, (dict, Mapping)):
        return {key: HIDDEN if _is_secret_key(key) and it is not None else masked(it) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return list(map(masked, value))
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return masked(vars(value))
    return iso(value) if isinstance(value, datetime) else value
