"""Checking code against a whole history."""

from collections.abc import Sequence

from clockout._core.errors import NonDeterminism
from clockout._core.events import CLOSINGS, Event
from clockout._core.text import quoted
from clockout._define.definitions import Definition
from clockout._replay.execution import Execution, Resolver


def check_replay(definition: Definition, resolve: Resolver, history: Sequence[Event], *, is_same_code: bool) -> None:
    """Raises `NonDeterminism`, or the bug that would leave the run stuck. The same code may not change a value."""
    execution = Execution(definition, resolve, inputs_may_change=not is_same_code)
    try:
        execution.replay(history)
        last, closing = history[-1], execution.closing
    finally:
        execution.drop()
    is_by_its_code = last["type"] in CLOSINGS and (closing or last.get("error", {}).get("type") != "HistoryLimit")
    if execution.unfinished and not is_by_its_code:
        return
    if (last["type"] if is_by_its_code else None) != (closing and closing["type"]):
        instead = f"ended with {closing['type']}" if closing else "is still waiting"
        raise NonDeterminism(f"event {len(history)} is {last['type']}, but the code {instead}")
    if is_same_code and closing and closing.get("result") != last.get("result"):
        results = f"{quoted(last.get('result'))}, but on replay it returned {quoted(closing.get('result'))}"
        raise NonDeterminism(f"the run returned {results}")
