"""The ids that every log record in a worker carries, whoever makes it and whichever handler gets it."""

import functools
import logging
from typing import Any

from clockout._execute.attempt import Attempt, current

FIELDS = ("task_id", "run_id", "activity", "task_list", "attempt", "worker")

_outside_an_attempt: dict[str, Any] = dict.fromkeys(FIELDS)
# `getLogger` takes a lock.
logger_named = functools.lru_cache(maxsize=256)(logging.getLogger)


def name_the_worker(name: str) -> None:
    _outside_an_attempt["worker"] = name


def fields_of(attempt: Attempt) -> dict[str, Any]:
    return {
        "task_id": attempt.id,
        "run_id": attempt.run_id,
        "activity": attempt.name,
        "task_list": attempt.task_list or None,
        "attempt": attempt.number,
        "worker": attempt.worker or _outside_an_attempt["worker"],
    }


def ids_as_text(task_id: object, run_id: object) -> str:
    return (f" task={task_id}" if task_id else "") + (f" run={run_id}" if run_id else "")


def add_fields_to_every_record() -> None:
    """Not through a record factory: `extra=` may not overwrite what that sets, and the app may put in its own."""
    make_record = logging.Logger.makeRecord

    @functools.wraps(make_record)
    def with_fields(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record, attempt = make_record(*arguments, **keywords), current.get()
        record.__dict__ = (fields_of(attempt) if attempt else _outside_an_attempt) | record.__dict__
        return record

    logging.Logger.makeRecord = with_fields  # type: ignore[method-assign]
