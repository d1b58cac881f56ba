"""Times and JSON values, as text."""

import json
from datetime import datetime
from typing import Any

from clockout._core.text import span


def iso(time: datetime | None) -> str | None:
    return None if time is None else time.isoformat(timespec="milliseconds")


def local(time: datetime | None) -> str:
    return "-" if time is None else f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def between(start: datetime | None, end: datetime) -> str:
    return span((end - (start or end)).total_seconds())


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
