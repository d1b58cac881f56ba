"""What a call is aimed at: an activity or workflow, given as code or by name."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted
from clockout._define.definitions import Activity, Definition
from clockout._define.signature import Input
from clockout._service.catalog import Catalog, Published
from clockout._store.tasks.queue import TaskSpec


class Target:
    def __init__(self, catalog: Catalog, given: object, kind: type[Definition]) -> None:
        found = kind(None, given, {}) if isinstance(given, str) else given
        if not isinstance(found, kind):
            what = "enqueue takes an activity" if kind is Activity else "start takes a workflow"
            raise InvalidInput(f"{what} or its name, not {quoted(given)}")
        self.name = found.name
        self.options: Mapping[str, Any] = found._given
        self.definition = found if found._function else None
        self._signature = found._signature
        self.published: Published | None = None
        if self.definition is None:
            self.published = catalog.find("activity" if kind is Activity else "workflow", self.name, self.options)
            self.options = {**self.published.options, **self.options}

    @cached_property
    def task_spec(self) -> TaskSpec:
        return TaskSpec(self.name, self.options)

    def input(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Input:
        input = self._signature.dump_input(args, kwargs)
        if self.published:
            self.published.check(**input)
        return input
