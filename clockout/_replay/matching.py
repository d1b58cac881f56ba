"""Comparing the commands that code issues on replay with those that one decision recorded."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from clockout._core.errors import NonDeterminism
from clockout._core.events import Event, describe

PATCH = "patch"


class Mismatch(NonDeterminism):
    """The code cannot go on from its history, and the message says all: a traceback would only show our own frames."""


class Recorded:
    """A command must have the kind and name of a recorded one. Its input may have changed.

    Order within one decision is not compared: those commands were all issued at once, by concurrent branches, and
    Python's versions schedule such branches differently. The input tells namesakes apart.
    """

    def __init__(self, number: int, commands: Sequence[Event]) -> None:
        self._number = number
        numbered = dict(enumerate(commands, number + 1))
        self._left = {at: command for at, command in numbered.items() if not _is_patch(command)}
        self.patches = {command["value"] for command in commands if _is_patch(command)}
        self._next = number + 1
        self._index: dict[Any, deque[int]] | None = None

    def take(self, command: Event) -> Event:
        expected = self._first()
        if expected is not None and _kind(expected) == _kind(command) and _input(expected) == _input(command):
            return self._left.pop(self._next)
        if self._index is None:
            self._index = defaultdict(deque)
            for at, recorded in self._left.items():
                self._index[_kind(recorded)].append(at)
                self._index[_exactly(recorded)].append(at)
        for key in (_exactly(command), _kind(command)):
            while self._index[key]:
                if (found := self._left.pop(self._index[key].popleft(), None)) is not None:
                    return found
        if expected is None:
            raise Mismatch(f"the code issued {describe(command)}, which the decision at event {self._number} did not")
        raise Mismatch(f"event {self._next} is {describe(expected)}, but the code issued {describe(command)}")

    def check_all_taken(self, instead: str) -> None:
        if (expected := self._first()) is not None:
            raise Mismatch(f"event {self._next} is {describe(expected)}, but the code {instead}")

    def _first(self) -> Event | None:
        while self._left and self._next not in self._left:
            self._next += 1
        return self._left.get(self._next)


def _is_patch(command: Event) -> bool:
    """A patch's marker need not be asked for again, so that its `if` can go once no run takes the old branch."""
    return _kind(command)[:2] == ("MarkerRecorded", PATCH)


def _kind(command: Event) -> tuple[Any, ...]:
    return command["type"], command.get("name"), command.get("seq") if "Cancel" in command["type"] else None


def _input(command: Event) -> Any:
    return command.get("input", command.get("seconds"))


def _exactly(command: Event) -> tuple[Any, ...]:
    return *_kind(command), json.dumps(_input(command), sort_keys=True)
