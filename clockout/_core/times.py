"""Times as callers give them and as they are stored, turned into a `datetime`."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from clockout._core.errors import InvalidInput
from clockout._core.limits import Duration, seconds
from clockout._core.text import quoted
from clockout._core.wording import Parameter, Wording

# A time, or how long ago.
Moment = datetime | Duration


def as_datetime(what: str, moment: Moment, now: Callable[[], datetime]) -> datetime:
    if not isinstance(moment, datetime):
        return now() - timedelta(seconds=seconds(what, moment, zero=True))
    if moment.utcoffset() is None:
        raise InvalidInput(Wording("{} takes a time with a zone, not {}", Parameter(what), quoted(moment)))
    return moment


def from_millis(stored: str | int | None) -> datetime | None:
    return datetime.fromtimestamp(int(stored) / 1000, UTC) if stored else None
