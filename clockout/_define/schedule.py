"""A fleet-wide schedule, and the times at which it fires."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from clockout._core.errors import InvalidInput
from clockout._core.limits import Duration, millis, optional_seconds
from clockout._core.text import quoted, span
from clockout._define.definitions import Definition


class Schedule:
    def __init__(
        self,
        name: str,
        target: Definition,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        every: Duration | None,
        cron: str | None,
        timezone: str,
        overlap: bool,
    ) -> None:
        if (every is None) == (cron is None):
            raise InvalidInput(f"schedule {name} needs either every= or cron=, and not both")
        if target.options.id:
            raise InvalidInput(f"schedule {name} cannot use the id option: each firing gets an id of its own")
        self.name = name
        self.call = target.prepare(args, kwargs)
        self.overlap = overlap
        self._every = optional_seconds(f"the interval (every=) of schedule {name}", every)
        self._cron = cron or ""
        try:
            self._zone = ZoneInfo(timezone)
        except (KeyError, ValueError, TypeError, OSError):
            raise InvalidInput(
                f"schedule {name} has an unknown time zone, {quoted(timezone)}; use a name such as 'Europe/Berlin'"
            ) from None
        try:
            self.next_after(0)
        except (ValueError, AttributeError) as error:
            raise InvalidInput(f"schedule {name} has a bad cron line, {quoted(cron)}: {error}") from None

    @property
    def rule(self) -> str:
        return f"every {span(self._every)}" if self._every else f"{self._cron} ({self._zone.key})"

    @property
    def timing(self) -> tuple[float | None, str, str]:
        """All that decides when it fires."""
        return self._every, self._cron, self._zone.key

    def next_after(self, now: int) -> int:
        """The first tick later than `now`. Both are in milliseconds since the epoch."""
        if self._every:
            step = millis(self._every)
            return (now // step + 1) * step
        return 1000 * self._next_cron(now // 1000)

    def _next_cron(self, now: int) -> int:
        """Match on the wall clock, then map to real time, which is where daylight saving is decided.

        A line that runs every hour follows real time, through a repeated hour and past a skipped one. A line for
        certain hours fires once in a repeated hour, and for a skipped one, at the moment the clocks change.
        """
        from croniter import croniter

        hourly = croniter.expand(self._cron)[0][1] == ["*"]
        # Near a change, wall order is not real order, so the search starts from the lowest offset nearby.
        offsets = [self._offset(now + shift) for shift in (-86400, 0, 86400)]
        walls = croniter(self._cron, datetime(1970, 1, 1) + timedelta(seconds=now + min(offsets)))
        best = math.inf
        while True:
            wall = walls.get_next(datetime)
            if (wall - datetime(1970, 1, 1)).total_seconds() - max(offsets) > best:
                return int(best)
            best = min([best, *(instant for instant in self._instants(wall, hourly) if instant > now)])

    def _instants(self, wall: datetime, hourly: bool) -> Iterator[int]:
        first, second = (int(wall.replace(tzinfo=self._zone, fold=fold).timestamp()) for fold in (0, 1))
        if first <= second:
            yield from {first, second} if hourly else {first}
        elif not hourly:
            yield next(at for at in range(second, first + 1) if self._offset(at) != self._offset(second))

    def _offset(self, instant: int) -> float:
        offset = datetime.fromtimestamp(instant, self._zone).utcoffset()
        return offset.total_seconds() if offset else 0
