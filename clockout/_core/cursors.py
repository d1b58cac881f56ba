"""A place in the list of runs, which is ordered by the microsecond of their start, and then by id."""

from typing import NamedTuple, Self

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._core.wording import Parameter, Wording


class Cursor(NamedTuple):
    started: int
    # The last one listed of those that started together. Blank once they all have been.
    id: str = ""

    @property
    def shown(self) -> int | str:
        return f"{self.started}:{self.id}" if self.id else self.started

    @classmethod
    def parse(cls, shown: int | str) -> Self:
        started, _, id = str(shown).partition(":")
        if not (started.isascii() and started.isdecimal() and len(started) < 30):
            wrong = "{} takes the cursor that the last page gave, not {}"
            raise InvalidInput(Wording(wrong, Parameter("before"), quoted(shown)))
        return cls(int(started), id)
