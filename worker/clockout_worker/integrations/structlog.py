"""structlog's own loggers pass `logging` by, so an attempt's ids are bound for its `merge_contextvars`."""

from contextlib import AbstractContextManager

from structlog.contextvars import bound_contextvars

from clockout._execute.attempt import Attempt
from clockout._execute.integrations import Integration
from clockout_worker.logs.records import fields_of


class Structlog(Integration):
    def running(self, attempt: Attempt) -> AbstractContextManager[None]:
        return bound_contextvars(**{name: value for name, value in fields_of(attempt).items() if value is not None})
