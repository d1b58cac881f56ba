"""What a query string or a request's body may hold. A blank field is one that was not filled in."""

import contextlib
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from clockout._cli.shared import parse_duration
from clockout._client.service import Service
from clockout._core.errors import InvalidInput
from clockout._core.limits import check_list, check_name
from clockout._core.models import WorkerInfo
from clockout._core.text import quoted
from clockout._incidents.matching import parse_match
from clockout._incidents.selection import TaskSelection, TaskStatus
from clockout._runs.selection import RunFilter, RunSelection

_MOMENT = "How long ago, as in 2h, or a time with its zone."


def checked_by(check: Callable[[Any], object]) -> AfterValidator:
    """So that pydantic reports a bad value at its field, together with all the others."""

    def checked(value: Any) -> Any:
        check(value)
        return value

    return AfterValidator(checked)


def duration(text: str | None) -> float | None:
    if text is None:
        return None
    if (seconds := parse_duration(text)) is None:
        raise InvalidInput(f"{quoted(text)} is not a duration such as 90s, 5m or 1h30m")
    return seconds


def moment(text: str | None) -> datetime | float | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if (time := datetime.fromisoformat(text.strip())).tzinfo:
            return time
    if (ago := parse_duration(text)) is None:
        raise InvalidInput(f"{quoted(text)} is not a duration such as 2h, or a time and zone such as 2030-01-31T09:00Z")
    return ago


Duration = Annotated[str, checked_by(duration)]
Moment = Annotated[str, checked_by(moment)]
Name = Annotated[str, checked_by(partial(check_name, "a name"))]
ListName = Annotated[str, checked_by(partial(check_list, "a list's name"))]


class Input(BaseModel):
    # A misspelt filter would otherwise widen an action.
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        filled = {key: [x for x in it if x != ""] if isinstance(it, list) else it for key, it in given.items()}
        return {key: it for key, it in filled.items() if it != ""}

    @property
    def key(self) -> tuple[str, str]:
        return type(self).__name__, repr(self)


class Previewed(Input):
    dry_run: bool = Field(False, description="Only say what it would do.")
    seen: str | None = Field(None, description="From a dry run's `confirm`: refuse if things have changed since.")


class Counted(Previewed):
    """For an action on many tasks or runs."""

    preview: str | None = Field(None, description="From a dry run's `confirm`: take only those that it counted.")

    @model_validator(mode="after")
    def _is_one_step(self) -> Self:
        if self.dry_run and self.preview:
            raise InvalidInput("give either dry_run, or the preview that a dry run answered with")
        return self


class TaskFilters(Input):
    status: TaskStatus | None = None
    task_list: ListName | None = None
    name: Name | None = None
    error: str | None = Field(None, description="Some of its text, or a group's `Type at file.py:12`.")
    match: Annotated[list[str], checked_by(parse_match)] = Field(
        [], description="KEY=VALUE for an argument or a header, or a VALUE in any."
    )
    since: Moment | None = Field(None, description=_MOMENT)
    until: Moment | None = Field(None, description=_MOMENT)

    def selection(self, service: Service) -> TaskSelection:
        given: Any = self.model_dump(include={"status", "task_list", "name", "error"})
        given |= {"match": parse_match(self.match), "since": moment(self.since), "until": moment(self.until)}
        return service.inspect.task_selection(given)


class TaskPage(TaskFilters):
    group_by: Literal["error", "name"] | None = None
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(50, ge=1, le=1000)


class RunFilters(Input):
    status: RunFilter | None = None
    name: Name | None = None
    tag: list[Name] = []
    signal: Name | None = Field(None, description="Only runs that wait for this signal, or with `*` for any.")
    since: Moment | None = Field(None, description=_MOMENT)
    until: Moment | None = Field(None, description=_MOMENT)

    @property
    def filters(self) -> list[tuple[str, Any]]:
        """As the fields of a form that acts on what they choose."""
        given = self.model_dump(include=set(RunFilters.model_fields) - {"tag"}, exclude_defaults=True)
        return [*given.items(), *(("tag[]", it) for it in self.tag)]

    def selection(self, service: Service) -> RunSelection:
        since, until = moment(self.since), moment(self.until)
        return service.inspect.selection(
            {
                "status": self.status,
                "name": self.name,
                "tags": self.tag,
                "since": since,
                "until": until,
                "waits_for_signal": self.signal,
            }
        )


class RunPage(RunFilters):
    before: str | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=1000)


class WorkerFilters(Input):
    """Those of the Fleet page."""

    find: str | None = Field(None, description="Some of a worker's name, host or labels.")
    state: Literal["idle", "busy", "quiet", "draining"] | None = None
    build: str | None = None
    task_list: ListName | None = None

    def shows(self, worker: WorkerInfo) -> bool:
        names = " ".join([worker.name, worker.host, *map("=".join, worker.labels.items())])
        return (
            (self.find or "").strip().casefold() in names.casefold()
            and self.state in (None, worker.state)
            and self.build in (None, worker.build)
            and self.task_list in (None, *worker.task_lists)
        )
