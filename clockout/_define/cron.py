"""A cron line: its ticks in a time zone, and what about it is likely to be a mistake."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1)
_RANDOM = re.compile(r"(?<![^\s,])r(?![a-z])", re.IGNORECASE)
_YEARS_AHEAD = 130  # A line can name any year from 1970 to 2099.
_STEPPED = (("minute", 60), ("hour", 24))


class Cron:
    """Raises `ValueError` for a malformed line. `R` and `H` stand for a value that is fixed by the `seed`."""

    def __init__(self, line: str, zone: ZoneInfo, seed: str) -> None:
        from croniter import croniter

        if not isinstance(line, str):
            raise ValueError("it must be text")
        self._zone, self._seed = zone, seed.encode()
        self._fields = line.split()
        # croniter would draw `R` afresh at each look, and in each worker.
        self._line = _RANDOM.sub("H", line)
        self._values: list[Any] = croniter.expand(self._line, hash_id=self._seed)[0]

    def next_after(self, now: int) -> int | None:
        """The first tick later than `now`, if there is one. Both are in seconds since the epoch.

        It matches on the wall clock, then maps to real time, which is where daylight saving is decided. A line that
        runs every hour follows real time, through a repeated hour and past a skipped one. A line for certain hours
        fires once in a repeated hour, and for a skipped one, at the moment the clocks change.
        """
        # Near a change, wall order is not real order, so the search starts from the lowest offset nearby.
        offsets = [self._offset(now + shift) for shift in (-86400, 0, 86400)]
        best = None
        for wall in self._walls(_EPOCH + timedelta(seconds=now + min(offsets))):
            if best is not None and (wall - _EPOCH).total_seconds() - max(offsets) > best:
                break
            for instant in self._instants(wall):
                if instant > now and (best is None or instant < best):
                    best = instant
        return best

    def doubt(self) -> str | None:
        """Why it may not mean what its author thinks."""
        fields = self._fields
        if len(fields) < 5:  # Such as @daily.
            return None
        if len(fields) > 5 and set(fields[:5]) != {"*"} and (fields[5] == "*" or self._reads_seconds_first()):
            return "its sixth field is the second, which other schedulers put first"
        if _RANDOM.search(" ".join(fields)):
            return "R is drawn once, from the schedule's name, as H is"
        if self._values[2] != ["*"] and self._values[4] != ["*"]:
            return "it names both days of the month and days of the week, and fires on either"
        for field, (unit, count) in zip(fields, _STEPPED, strict=False):
            step = field.removeprefix("*/")
            if field.startswith("*/") and step.isdecimal() and count / 2 < int(step) != count:
                return f"{field} is not every {step} {unit}s, since it starts again at 0; every= keeps an interval"
        if fields[0] == "*" and (fields[1].isdecimal() or fields[1].startswith("*/")) and self._values[1] != ["*"]:
            return "it fires in every minute of its hours"
        return None

    def _reads_seconds_first(self) -> bool:
        from croniter import croniter

        second, minute, hour, day, month, weekday, *year = self._line.split()
        return croniter.is_valid(" ".join([minute, hour, day, month, weekday, second, *year]), hash_id=self._seed)

    def _walls(self, start: datetime) -> Iterator[datetime]:
        from croniter import CroniterBadDateError, croniter

        walls = croniter(self._line, start, hash_id=self._seed, max_years_between_matches=_YEARS_AHEAD)
        while True:
            try:
                yield walls.get_next(datetime)
            except CroniterBadDateError:
                return

    def _instants(self, wall: datetime) -> Iterator[int]:
        is_hourly = self._values[1] == ["*"]
        first, second = (int(wall.replace(tzinfo=self._zone, fold=fold).timestamp()) for fold in (0, 1))
        if first <= second:
            yield from {first, second} if is_hourly else {first}
        elif not is_hourly:
            yield next(at for at in range(second, first + 1) if self._offset(at) != self._offset(second))

    def _offset(self, instant: int) -> float:
        offset = datetime.fromtimestamp(instant, self._zone).utcoffset()
        return offset.total_seconds() if offset else 0
