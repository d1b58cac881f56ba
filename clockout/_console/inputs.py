"""What a query string or a request's body may hold. A blank field is one that was not filled in."""

import contextlib
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from clockout._cli.shared import parse_duration
from clockout._client.service import Service
from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._incidents.matching import parse_match
from clockout._incidents.selection import TaskSelection, TaskStatus
from clockout._runs.selection import RunFilter, RunSelection

_MOMENT = "How long ago, as in 2h, or a time with its zone."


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


class Counted(Previewed):
    """For an action on many tasks."""

    preview: str | None = Field(None, description="From a dry run's `confirm`: take only the tasks that it counted.")

    @model_validator(mode="after")
    def _is_one_step(self) -> Self:
        if self.dry_run and self.preview:
            raise InvalidInput("give either dry_run, or the preview that a dry run answered with")
        return self


class TaskFilters(Input):
    status: TaskStatus | None = None
    task_list: str | None = None
    name: str | None = None
    error: str | None = Field(None, description="Some of its text, or a group's `Type at file.py:12`.")
    match: list[str] = Field([], description="KEY=VALUE for an argument or a header, or a VALUE in any.")
    since: str | None = Field(None, description=_MOMENT)
    until: str | None = Field(None, description=_MOMENT)

    def selection(self, service: Service) -> TaskSelection:
        given: Any = self.model_dump(include={"status", "task_list", "name", "error"})
        given |= {"match": parse_match(self.match), "since": moment(self.since), "until": moment(self.until)}
        return service.inspect.task_selection(given)


class TaskPage(TaskFilters):
    group_by: Literal["error", "name"] | None = None
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(50, ge=1, le=1000)


class RunPage(Input):
    status: RunFilter | None = None
    name: str | None = None
    tag: list[str] = []
    since: str | None = Field(None, description=_MOMENT)
    until: str | None = Field(None, description=_MOMENT)
    before: str | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=1000)

    def selection(self, service: Service) -> RunSelection:
        since, until = moment(self.since), moment(self.until)
        return service.inspect.selection(
            {"status": self.status, "name": self.name, "tags": self.tag, "since": since, "until": until}
        )


def duration(what: str, text: str | None) -> float | None:
    if text is None:
        return None
    if (seconds := parse_duration(text)) is None:
        raise InvalidInput(f"{what}: {quoted(text)} is not a duration such as 90s, 5m or 1h30m")
    return seconds


def moment(text: str | None) -> datetime | float | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    if (ago := parse_duration(text)) is None:
        raise InvalidInput(f"{quoted(text)} is not a duration such as 2h, or a time such as 2030-01-31T09:00Z")
    return ago
