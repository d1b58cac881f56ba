"""Times and JSON values, as text."""

import dataclasses
import json
from datetime import datetime
from typing import Any

from clockout._core.text import span
from clockout._values import zone_marks


def iso(time: datetime | None) -> str | None:
    return None if time is None else time.isoformat(timespec="milliseconds")


def local(time: datetime | None) -> str:
    return "-" if time is None else f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def between(start: datetime | None, end: datetime) -> str:
    return span((end - (start or end)).total_seconds())


def plain(model: Any) -> Any:
    """A dataclass, or a list of them, as JSON data. Users' values inside it are not copied."""
    if dataclasses.is_dataclass(model):
        return {it.name: plain(getattr(model, it.name)) for it in dataclasses.fields(model)}
    if isinstance(model, list) and model and dataclasses.is_dataclass(model[0]):
        return list(map(plain, model))
    return iso(model) if isinstance(model, datetime) else model


def compact(value: Any) -> str:
    return zone_marks.for_people(json.dumps(value, ensure_ascii=False))
