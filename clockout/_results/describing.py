"""All about one task or run, for whoever holds its handle."""

import json
from typing import Any

from clockout._app.calls import as_arguments, readable_input
from clockout._core.models import Description, RunInfo, TaskInfo
from clockout._core.reasons import Reason
from clockout._core.text import in_bytes
from clockout._core.times import from_millis
from clockout._redis.store import Store
from clockout._results import reading
from clockout._results.timeline import Timeline
from clockout._runs import run_status
from clockout._runs.events import Event, closed_as
from clockout._tasks import job_arguments, listing, record
from clockout._tasks.record import StoredTask, Wants, as_time
from clockout._values import envelopes
from clockout._values.encoding import loads
from clockout._values.failures import readable_error
from clockout._values.notes import json_form
from clockout._vault import packing
from clockout._vault.packing import MOST_SHOWN


def describe(store: Store, id: str, key: str | None = None, most: float = MOST_SHOWN) -> Description:
    """Words stand for an input or a result of over `most` bytes."""
    place, found, stored = reading.locate(store, id, key, Wants(result=True, call=True, attempts=True))
    found = reading.explained(store, found)
    facts = _of_run(store, found, place, most) if isinstance(found, RunInfo) else _of_task(store, found, stored, most)
    ended = None if found.is_open else found.ended
    result, error = json_form(packing.shown(store, found.result, most)), readable_error(found.error)
    return Description(id=id, name=found.name, status=found.status, result=result, error=error, ended=ended, **facts)


def _of_task(store: Store, task: TaskInfo, stored: StoredTask | None, most: float) -> dict[str, Any]:
    assert stored
    facts: dict[str, Any] = {"attempt": task.attempt, "progress": task.details, "worker": task.worker, "due": task.due}
    facts |= {"enqueued": as_time(stored.created), "started": as_time(stored.started), "task_list": task.task_list}
    facts |= {"attempts": listing.attempts_at(store, stored, task), "parent_id": stored.run_id}
    facts |= {it: getattr(task, it) for it in ("order_key", "behind", "batch", "session", "cancel_requested")}
    facts["slots"] = task.slots if task.slots > 1 else None
    if not stored.record:  # It is a plain RQ job.
        facts["input"] = job_arguments.described_in(stored.name) or {}
    else:
        shared, data = record.parse(stored.record)
        facts |= listing.large_and_sealed(store, input=loads(data), result=task.result)
        facts |= {
            "input": shown_input(packing.shown(store, loads(data), most)),
            "headers": dict(shared.options.headers or {}),
        }
    if task.reason == Reason.TOKEN:
        facts["waits_for"] = "its token"
    if task.status == "queued":
        other = task.blocked_by or _as_object(task.note) or f"a slot on list {task.task_list}"
        facts |= {"worker": None, "waits_for": "its time" if task.reason == Reason.DELAY else other}
    return facts


def _of_run(store: Store, run: RunInfo, place: str, most: float) -> dict[str, Any]:
    start: Event = json.loads(store.call("LINDEX", store.keys.history + place, 0) or "{}")
    facts = _of_start(store, start, most) if start else {}
    facts |= {"enqueued": run.since, "started": run.since, "tags": run.tags, "cancel_requested": run.cancel_requested}
    return facts | run_status.of_open_run(store, run) if run.is_open else facts


def _of_start(store: Store, start: Event, most: float) -> dict[str, Any]:
    return {
        "input": shown_input(packing.shown(store, start["input"], most), is_of_run=True),
        "parent_id": start["parent_id"],
        "headers": start.get("headers") or {},
        "attempt": start.get("attempt", 1),
    }


def of_ended_history(store: Store, timeline: Timeline) -> Description:
    """From its first and its last event, which are all that an earlier history has. No large value is fetched."""
    first, last = timeline.first, timeline.last
    status: Any = closed_as(last)
    return Description(
        id=timeline.id,
        name=first["name"],
        status=status,
        result=json_form(packing.shown(store, last.get("result"), 0)),
        error=readable_error(store.keyring.shown_error(last.get("error"))),
        enqueued=from_millis(first["time"]),
        started=from_millis(first["time"]),
        ended=from_millis(last["time"]),
        tags=list(first.get("tags", ())),
        **_of_start(store, first, 0),
    )


def why_withheld(store: Store, stored: Any) -> str | None:
    """Why whoever fetches no large value cannot show this one, if they cannot."""
    if reference := envelopes.reference_in(stored):
        return f"a large value of {in_bytes(reference.size)}"
    return "sealed" if envelopes.token_in(packing.shown(store, stored, 0)) else None


def shown_input(stored: Any, *, is_of_run: bool = False) -> dict[str, Any]:
    if envelopes.token_in(stored):
        return {"*args": [envelopes.in_words(stored)]}
    return readable_input(**stored) if is_of_run else readable_input(*as_arguments(stored))


def _as_object(note: str | None) -> str | None:
    return note and note.removeprefix("waiting for ")
