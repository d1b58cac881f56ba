"""What Django knows of a call and an activity does not. It travels in one header."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Self

HEADER = "django.tasks"


class Envelope(NamedTuple):
    """A task that was enqueued by name has only the defaults. The times are in ISO 8601."""

    backend: str | None = None
    queue_name: str | None = None
    # How many of the arguments were given by position.
    by_position: int = 0
    enqueued_at: str | None = None
    run_after: str | None = None

    def as_headers(self) -> dict[str, str]:
        return {HEADER: json.dumps({name: value for name, value in self._asdict().items() if value})}

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> Self:
        stored = json.loads(headers.get(HEADER, "{}"))
        return cls(**{name: stored[name] for name in cls._fields if name in stored})
