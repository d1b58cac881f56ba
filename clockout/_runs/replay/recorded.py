"""Finding, in a history, the decisions that it records."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clockout._runs.events import Event


class RecordedDecision(NamedTuple):
    """A large decision has parts, each a `DecisionTaskCompleted` with its commands. All but the last say `more`."""

    number: int
    event: Event
    # By their numbers in the history.
    commands: dict[int, Event]
    is_whole: bool
    # How many of its chunks have been stored.
    chunks: int


def decisions_in(events: Sequence[Event], first: int) -> Iterator[RecordedDecision]:
    """The decisions that saw any of these events, the first of which has the index `first` in its history."""
    opening, commands, chunks = None, dict[int, Event](), 0
    for at, event in enumerate(events):
        if event["type"] != "DecisionTaskCompleted" or event["seen"] <= first:
            continue
        number = first + at + 1
        opening = opening or (number, event)
        commands.update(enumerate(events[at + 1 : at + 1 + event["commands"]], number + 1))
        chunks += event.get("chunks", 0)
        if not event.get("more"):
            yield RecordedDecision(*opening, commands, True, chunks)
            opening, commands, chunks = None, {}, 0
    if opening:
        yield RecordedDecision(*opening, commands, False, chunks)
