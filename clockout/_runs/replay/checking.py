"""Checking code against a whole history."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from clockout._app.definitions import Definition
from clockout._core.errors import NonDeterminism
from clockout._core.text import quoted
from clockout._runs.events import CLOSINGS, Event
from clockout._runs.replay.execution import Execution, Resolver
from clockout._runs.replay.guard import stand_ins
from clockout._runs.replay.patches import Patches
from clockout._values.encoding import dumps, loads

T = TypeVar("T")


def check_replay(definition: Definition, resolve: Resolver, history: Sequence[Event], *, is_same_code: bool) -> None:
    """Raises `NonDeterminism`, or the bug that would leave the run stuck. The same code may not change a value."""

    def attempt(patches: Patches) -> None:
        execution = Execution(definition, resolve, is_same_code=is_same_code, patches=patches)
        _check(execution, history, is_same_code)

    under_any_reading(0, attempt)


def under_any_reading(build_since: int, attempt: Callable[[Patches], T]) -> T:
    """Replay as a decider would. If no reading of the patches matches, the usual one's difference is raised."""
    try:
        return attempt(usual := Patches(build_since))
    except NonDeterminism:
        for flipped in usual.other_readings():
            with contextlib.suppress(NonDeterminism):
                return attempt(Patches(build_since, flipped))
        raise


def _check(execution: Execution, history: Sequence[Event], is_same_code: bool) -> None:
    try:
        with stand_ins.held():
            execution.replay(history)
        last, closing = history[-1], execution.closing
    finally:
        execution.drop()
    is_by_its_code = (
        not last.get("without_code")
        and last["type"] in CLOSINGS
        and (closing or last.get("error", {}).get("type") != "HistoryLimit")
    )
    if execution.unfinished and not is_by_its_code:
        return
    if (last["type"] if is_by_its_code else None) != (closing and closing["type"]):
        instead = f"ended with {closing['type']}" if closing else "is still waiting"
        instead = execution.how_it_ended if execution.main.refusal else instead
        raise NonDeterminism(f"event {len(history)} is {last['type']}, but the code {instead}")
    if is_same_code and closing and loads(dumps(closing.get("result"))) != last.get("result"):
        results = f"{quoted(last.get('result'))}, but on replay it returned {quoted(closing.get('result'))}"
        raise NonDeterminism(f"the run returned {results}")
