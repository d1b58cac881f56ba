"""Comparing the commands that code issues on replay with those that one decision recorded."""

import itertools
import json
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from clockout._app.signature import Signature
from clockout._core.errors import NonDeterminism
from clockout._runs.events import MOST_NAMES, START_CHILD, UNDOING, UPDATE_COMPLETED, Event, describe
from clockout._runs.replay import inputs
from clockout._runs.replay.engines import SKIPPED_MARKER
from clockout._runs.replay.items import Items
from clockout._runs.replay.recorded import RecordedDecision
from clockout._values.encoding import bytes_as_text

if TYPE_CHECKING:
    from clockout._runs.replay.guard.guard import Guard

# What tells whether a call that differs from its history is the same call after all.
Callee = Signature | Items

PATCH = "patch"
PASSED_OVER = "passed over"
# In a command that was issued while a bug was being handled: the bug's type.
AFTER_BUG = "after_bug"

_UNDOINGS = frozenset(UNDOING.values())
_USE_A_PATCH = "Undo the change, or put it behind workflow.patched"
_MOST_COMPARED = 20
_SHORTEST_MADE_UP = 10  # The characters of JSON in a time, a UUID or a random fraction.


class Mismatch(NonDeterminism):
    """The code cannot go on from its history, and the message says all: a traceback would only show our own frames."""


class ChangedInputs:
    """Judges each call of one history whose input the code no longer gives. It stops the replay, with two exceptions.

    One is a call with `input_may_change`. The other is for a history from before code was guarded, whose code takes
    times and UUIDs from outside, and so never gives the same twice. Its later commands get the recorded values in
    their place. Even then no two calls may have changed places.
    """

    def __init__(self, guard: "Guard", *, is_same_code: bool) -> None:
        self._guard = guard
        self._is_same_code = is_same_code
        self._recorded: dict[Any, int] = {}
        self._issued: dict[Any, int] = {}
        # The times and UUIDs that the code now has, each with the one that its call had.
        self._made_up: dict[str, str] = {}

    def judge(self, number: int, recorded: Event, issued: Event, callee: Callee | None) -> None:
        if AFTER_BUG in recorded and AFTER_BUG not in issued:
            raise _differs(number, recorded, f"issued {inputs.in_words(issued)}")
        if "input" not in issued:  # A timer keeps its length.
            if self._is_same_code:
                raise Mismatch(
                    f"event {number} is {inputs.in_words(recorded)}, but the code issued {inputs.in_words(issued)}"
                )
            return
        if isinstance(callee, Items):
            if not callee.are_those_of(recorded, issued):
                raise _changed(number, recorded, issued)
            return
        if inputs.is_same_call(recorded, issued, callee):
            return
        if not (_may_change(issued) or self._are_all_made_up(recorded, issued)):
            raise _changed(number, recorded, issued)
        self._check_not_moved(issued)
        if other := self._issued.get(_exactly(recorded)):
            raise _swapped(other, recorded)
        self._recorded[_exactly(recorded)] = self._issued[_exactly(issued)] = number

    def as_new(self, issued: Event) -> Event:
        """A command that the history does not have yet, or one that closes the run, as it is to be stored."""
        if self._recorded and not _may_change(issued):
            self._check_not_moved(issued)
        if not self._made_up:
            return issued
        made_up = re.compile("|".join(map(re.escape, sorted(self._made_up, key=len, reverse=True))))
        restored: Event = json.loads(
            made_up.sub(lambda it: self._made_up[it[0]], json.dumps(issued, default=bytes_as_text))
        )
        return restored

    def _check_not_moved(self, issued: Event) -> None:
        if "input" in issued and (number := self._recorded.get(_exactly(issued))):
            raise _swapped(number, issued)

    def _are_all_made_up(self, recorded: Event, issued: Event) -> bool:
        if not self._guard.has_reached_outside:
            return False
        changed = [(old or "", new or "") for _, old, new in inputs.changed(recorded, issued)]
        made_up = {new: old for old, new in changed if _may_be_made_up(old, new)}
        self._made_up |= {new.strip('"'): old.strip('"') for new, old in made_up.items()}
        return self._guard.has_drawn_numbers or all(new in made_up for _, new in changed)


class Recorded:
    """A command must have the kind, the name and the input of a recorded one.

    Order within one decision is not compared, since a deploy may reorder branches that run side by side.
    """

    def __init__(self, decision: RecordedDecision, changed: ChangedInputs) -> None:
        self._number = decision.number
        self._is_whole = decision.is_whole
        self._waits: Event | None = decision.event.get("waits")
        self._changed = changed
        self._commands = {at: it for at, it in decision.commands.items() if not _is_remark(it)}
        self._left = dict(self._commands)
        self._numbers = deque(self._left)
        self._index: dict[Any, deque[int]] = {}
        self._telling: dict[Any, list[Any]] = {}
        self.remarks = {(it["name"], it["value"]) for it in decision.commands.values() if _is_remark(it)}

    @property
    def has_run_out(self) -> bool:
        """Whether this is a decision whose later parts were never stored, and all that was has been issued again."""
        return not self._is_whole and not self._left

    def take(self, command: Event, callee: Callee | None) -> Event:
        first = self._first()
        is_next = first is not None and _kind(self._left[first]) == _kind(command)
        if first is not None and is_next and inputs.are_equal(self._left[first], command):
            return self._left.pop(first)
        # The rest of an unfinished decision is still to be numbered, so its order may not change.
        if self._is_whole and (number := self._find(_exactly(command))) is not None:
            return self._left.pop(number)
        number = self._find_namesake(command) if self._is_whole else first if is_next else None
        if number is not None:
            self._changed.judge(number, self._left[number], command, callee)
            return self._left.pop(number)
        if first is None:
            raise Mismatch(f"the code issued {describe(command)}, which the decision at event {self._number} did not")
        recorded = self._left[first]
        if recorded["type"] == command["type"] == UPDATE_COMPLETED and recorded["name"] == command["name"]:
            was = "failed" if "error" in recorded else "succeeded"
            raise Mismatch(f"event {first} is update {recorded['name']}, which {was}, but under this code it does not")
        raise _differs(first, recorded, f"issued {describe(command)}")

    def check_all_taken(self, instead: str) -> None:
        if (first := self._first()) is not None:
            raise _differs(first, self._left[first], instead)

    def check_signals_taken(self, unread: Mapping[str, int]) -> None:
        """A handler may issue no command, so nothing else would show that it has gone."""
        if self._waits is None or len(left := self._waits.get("unread", {})) >= MOST_NAMES:
            return  # The decision did not record them, or not all of them.
        for name, count in unread.items():
            if count > left.get(name, 0):
                raise Mismatch(
                    f"by event {self._number} the run had taken a signal {name}, which the code no longer takes"
                )

    def _first(self) -> int | None:
        while self._numbers and self._numbers[0] not in self._left:
            self._numbers.popleft()
        return self._numbers[0] if self._numbers else None

    def _find(self, key: Any) -> int | None:
        if not self._index:
            self._index = defaultdict(deque)
            for at, recorded in self._left.items():
                self._index[_kind(recorded)].append(at)
                self._index[_exactly(recorded)].append(at)
        numbers = self._index[key]
        while numbers and numbers[0] not in self._left:
            numbers.popleft()
        return numbers[0] if numbers else None

    def _find_namesake(self, command: Event) -> int | None:
        """The recorded command that one with a changed input stands for."""
        kind = _kind(command)
        first = self._find(kind)
        if first is None or "input" not in command:
            return first
        telling, given = self._telling_arguments(kind), inputs.fields(command)
        if (alike := self._find((kind, *(given.get(name) for name in telling)))) is not None:
            return alike
        if _may_change(command):  # They go in order, unless that looks wrong.
            others = [at for at in itertools.islice(self._index[kind], _MOST_COMPARED) if at in self._left]
            if (nearest := max(others, key=lambda at: inputs.likeness(self._left[at], command))) != first:
                raise Mismatch(
                    f"the code issued {inputs.in_words(command)} in the place of event {first}, but it is more like "
                    f"event {nearest}, so it is not sure which result is whose. Change the order in another deploy"
                )
        return first

    def _telling_arguments(self, kind: Any) -> list[Any]:
        """The arguments in which the recorded commands of this kind differ. Those commands are indexed by them."""
        if kind not in self._telling:
            namesakes = {at: inputs.fields(it) for at, it in self._commands.items() if _kind(it) == kind}
            names = dict.fromkeys(name for arguments in namesakes.values() for name in arguments)
            telling = [name for name in names if len({it.get(name) for it in namesakes.values()}) > 1]
            for at, arguments in namesakes.items():
                self._index[kind, *(arguments.get(name) for name in telling)].append(at)
            self._telling[kind] = telling
        return self._telling[kind]


def _differs(number: int, recorded: Event, instead: str) -> Mismatch:
    if AFTER_BUG in recorded:
        return Mismatch(
            f"event {number} is {inputs.in_words(recorded)}, with which the run cleaned up after a "
            f"{recorded[AFTER_BUG]}, but the code {instead}. It cannot go on as if that had not happened: reset it, or "
            "cancel it"
        )
    return Mismatch(f"event {number} is {describe(recorded)}, but the code {instead}")


def _may_change(issued: Event) -> bool:
    return bool(issued.get("options", {}).get("input_may_change"))


def _may_be_made_up(old: str, new: str) -> bool:
    """Each is JSON: both a long text, or both a long number."""
    is_same_kind = old[:1] == new[:1] == '"' or (old[-1:].isdigit() and new[-1:].isdigit())
    return is_same_kind and min(len(old), len(new)) >= _SHORTEST_MADE_UP


def _changed(number: int, recorded: Event, issued: Event) -> Mismatch:
    has_option = issued["type"] in ("ActivityTaskScheduled", START_CHILD)
    return Mismatch(
        f"event {number} is {describe(recorded)}, but the code gives it another input: "
        f"{inputs.difference(recorded, issued)}. {_USE_A_PATCH}"
        + ("; or, if the recorded result will do, give the call input_may_change=True" if has_option else "")
        + ". If nothing was changed, does the code go through a set, or take a value from a module's state?"
    )


def _swapped(number: int, command: Event) -> Mismatch:
    return Mismatch(
        f"the code no longer issues {inputs.in_words(command)} where it did, but in another call's place (see event "
        f"{number}), so each would get the other's result. Does it iterate over a set? "
        f"If it was changed: {_USE_A_PATCH}"
    )


def _is_remark(command: Event) -> bool:
    """A marker that the code looks up and need not issue again, so that a patch's `if` can go in the end."""
    return command["type"] == "MarkerRecorded" and command["name"] in (PATCH, PASSED_OVER, SKIPPED_MARKER)


def _kind(command: Event) -> tuple[Any, ...]:
    if command["type"] == UPDATE_COMPLETED:  # Its caller has been told whether it succeeded.
        return command["type"], command["update_id"], "error" in command
    return command["type"], command.get("name"), command.get("seq") if command["type"] in _UNDOINGS else None


def _exactly(command: Event) -> tuple[Any, ...]:
    return *_kind(command), json.dumps(inputs.of(command), sort_keys=True, default=bytes_as_text)
