"""The options of one task or run: checking, combining and storing them. Each is declared in `keywords.py`.

An option that was given with `.options(...)` is refused in a place where it would do nothing. A decorator's options
are not, since they are for every place in which the function may be used.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_type_hints

from clockout._app import flow
from clockout._app.headers import INCIDENTAL
from clockout._app.keywords import (
    ActivityKeywords,
    Option,
    OptionsOfAnyActivity,
    RunKeywords,
    TaskKeywords,
    WorkflowKeywords,
)
from clockout._core.errors import InvalidInput
from clockout._core.small_tools import cached_property
from clockout._core.text import quoted, suggest
from clockout._values.encoding import dumps, loads

# Among the options of a task that belongs to a `workflow.session`: the id of that.
SESSION = "session"
FLOW_OPTIONS = frozenset({"priority", "batch", "slots", SESSION, *flow.KEYED})
# Among the options of what a schedule starts, and in its run's first event: the tick, in milliseconds.
SCHEDULED_FOR = "scheduled_for"
_LIGHT = ("slots", 1)


def _declared_in(keywords: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(keywords, include_extras=True).items()}


class Options:
    """Every option as an attribute, in its JSON form: what was `given`, and otherwise its default."""

    declared: ClassVar[dict[str, Option]]
    _scripts_read: ClassVar[dict[str, Callable[[Any], str | None]]]
    flow_options: list[str] = []  # noqa: RUF012
    has_flow_control = False

    def __init__(self, given: Mapping[str, Any]) -> None:
        vars(self).update(given)
        self.given = given
        if not FLOW_OPTIONS.isdisjoint(given):
            self.flow_options = sorted(it for it in FLOW_OPTIONS if given.get(it) and (it, given[it]) != _LIGHT)
            self.has_flow_control = bool(self.flow_options)

    def __init_subclass__(cls) -> None:
        for name, option in cls.declared.items():
            setattr(cls, name, option.default)
        cls._scripts_read = {name: it.for_scripts for name, it in cls.declared.items() if it.for_scripts}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def check(cls, given: Mapping[str, Any], allowed: Collection[str]) -> dict[str, Any]:
        """A user's keywords in their JSON form, with every duration in seconds."""
        for name in (it for it in given if it not in allowed):
            is_of_activities = cls is RunOptions and name in ActivityKeywords.__optional_keys__
            advice = " Only activities have it." if is_of_activities else ""
            ours = _FOR_CELERYS.get(name)
            hint = f" For Celery's {name}, use {ours}." if ours else suggest(name, allowed) or advice
            raise InvalidInput(f"there is no option {name!r} here.{hint}")
        if given.get("delay") is not None and given.get("run_at") is not None:
            raise InvalidInput("give delay or run_at, not both")
        return {name: cls.declared[name].check(name, value) for name, value in given.items()}

    @classmethod
    def as_given(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse of `check`, but that every duration stays in seconds."""
        return {name: cls.declared[name].as_given(value) for name, value in given.items() if name in cls.declared}

    @staticmethod
    def combine(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
        """The later win, header by header; a `delay` and a `run_at` replace each other; and a gate keeps its name."""
        combined = {**earlier, **later}
        if earlier.get("headers") and later.get("headers"):
            combined["headers"] = {**earlier["headers"], **later["headers"]}
        for gate in flow.GATES:
            if later.get(gate) and earlier.get(gate) and not later[gate]["name"]:
                combined[gate] = {**later[gate], "name": earlier[gate]["name"]}
        for one, other in (("delay", "run_at"), ("run_at", "delay")):
            if later.get(one) is not None:
                combined.pop(other, None)
        return combined

    @classmethod
    def load(cls, given: Mapping[str, Any]) -> Self:
        return cls.parse(dumps(given))

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def parse(cls, stored: bytes) -> Self:
        """The same few sets of options come again and again, so each is made once."""
        return cls(loads(stored))

    @cached_property
    def for_scripts(self) -> bytes:
        """As JSON, since one word costs less to send and to read than many."""
        texts = {name: as_text(getattr(self, name)) for name, as_text in self._scripts_read.items()}
        return dumps({name: text for name, text in texts.items() if text})

    def for_workers(self) -> dict[str, Any]:
        declared = self.declared
        return {
            name: value
            for name, value in sorted(self.given.items())
            if name in (INCIDENTAL, SCHEDULED_FOR) or (name in declared and declared[name].is_for_workers(value))
        }


class TaskOptions(Options):
    declared = _declared_in(ActivityKeywords) | _declared_in(TaskKeywords)


class RunOptions(Options):
    declared = _declared_in(RunKeywords)

    @property
    def joins_open(self) -> bool:
        """A start with a signal does, unless it says otherwise."""
        return self.if_open == "join" or (self.signal is not None and "if_open" not in self.given)


def checked_defaults(given: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """An app's, for its activities and for its workflows. To retry a whole run is rarely meant, so `retry` and the
    other options that both have are for activities."""
    if not isinstance(given := {} if given is None else given, Mapping) or not all(isinstance(it, str) for it in given):
        raise InvalidInput(f"defaults must be a mapping of options by name, not {quoted(given)}")
    of_activities = OptionsOfAnyActivity.__optional_keys__
    of_workflows = WorkflowKeywords.__optional_keys__ - of_activities
    ours = TaskOptions.check({name: given[name] for name in given if name not in of_workflows}, of_activities)
    return ours, RunOptions.check({name: given[name] for name in given if name in of_workflows}, of_workflows)


_FOR_CELERYS = {
    "countdown": "delay",
    "eta": "run_at",
    "bind": "activity.info()",
    "max_retries": "retry=Retry(attempts=...)",
    "autoretry_for": "retry=Retry(on=...)",
    "retry_backoff": "retry=Retry(backoff=...)",
    "rate_limit": "rate=Rate(...)",
}
_FOR_WORKFLOW_CODE = {
    "on_cancel": "it says whether a workflow that cancels this call waits for it to end",
    "input_may_change": "it says how a workflow's call is replayed",
    "child_policy": "it says what becomes of a child when its parent closes",
}
_FOR_TASKS_OF_THEIR_OWN = ("keep_result", "keep_failure")
_FOR_CLIENTS = {
    "on_commit": "a workflow has no transaction",
    "if_failed": "a workflow's activity gives its id up when it ends",
}
_FOR_A_TAKEN_ID = {"if_failed": "return", "if_open": "refuse", "if_closed": "replace"}


def refuse_outside_workflow(name: str, given: Mapping[str, Any]) -> None:
    """For a call by a client or a schedule."""
    for option, meaning in _FOR_WORKFLOW_CODE.items():
        if option in given:
            raise InvalidInput(f"{option} would do nothing for {name} here: {meaning}. Leave it out")
    _refuse_without_id(name, given)


def refuse_in_workflow(name: str, given: Mapping[str, Any]) -> None:
    """For a workflow's activity or child."""
    for option in _FOR_TASKS_OF_THEIR_OWN:
        if option in given:
            raise InvalidInput(
                f"{option} would do nothing for {name} here: a workflow's activity is kept in the run's history. "
                "Give the workflow keep_history instead"
            )
    for option, why in _FOR_CLIENTS.items():
        if option in given:
            raise InvalidInput(f"{option} would do nothing for {name} here: {why}. Leave it out")
    _refuse_without_id(name, given)


def _refuse_without_id(name: str, given: Mapping[str, Any]) -> None:
    for option, default in _FOR_A_TAKEN_ID.items():
        if given.get(option, default) != default and not given.get("id"):
            raise InvalidInput(
                f"{option} would do nothing for {name} here: it says what to do if an id is taken, "
                "and this call has no id option"
            )
