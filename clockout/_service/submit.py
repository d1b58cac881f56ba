"""Giving a fleet work. Each call is checked by `Definition.prepare`, and stored here."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from clockout._core.errors import InvalidInput
from clockout._core.ids import new_id
from clockout._core.limits import check_id
from clockout._core.text import counted, quoted
from clockout._core.wording import Parameter, Wording
from clockout._define.calls import Call
from clockout._define.definitions import Definition
from clockout._service.catalog import Catalog
from clockout._service.namesakes import Namesakes
from clockout._store.runs import records
from clockout._store.store import Store
from clockout._store.tasks import queue
from clockout._store.tasks.queue import BatchMark, TaskData


class Submitted(NamedTuple):
    id: str
    # False if a task with that id was stored already.
    is_new: bool


class Submit:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalog = Catalog(store)
        self._namesakes = Namesakes(store)

    def resolve(self, target: Definition) -> Definition:
        """One that is known only by name gains the options and the schema that workers have published."""
        return target if target.function else target.as_published(self._catalog.find(target))

    def prepare(self, target: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        call = target.prepare(args, kwargs)
        self._namesakes.check(target)
        return call

    def enqueue(self, call: Call) -> Submitted:
        id = call.options.id or new_id()
        created = queue.enqueue(
            self._store, queue.task_spec(call.name, call.options, call.schema), [TaskData(id, call.data)]
        )
        return Submitted(id, created == 1)

    def enqueue_many(self, target: Definition, inputs: Iterable[Mapping[str, Any]]) -> list[str]:
        """All are checked before any is stored. Returns their ids."""
        tasks, stem = [], target.options.id
        for number, kwargs in enumerate(inputs, 1):
            try:
                if not isinstance(kwargs, Mapping):
                    raise InvalidInput(f"expected a mapping of keyword arguments, not {quoted(kwargs)}")
                tasks.append(
                    TaskData(check_id(f"{stem}-{number}") if stem else new_id(), target.prepare((), kwargs).data)
                )
            except InvalidInput as error:
                raise InvalidInput(f"input {number}: {error}") from None
        self._namesakes.check(target)
        groups = list(queue.in_groups(tasks))
        if stem and len(groups) > 1:
            queue.check_ids(self._store, target.name, (task.id for task in tasks))
        for group in groups:
            queue.enqueue(self._store, queue.task_spec(target.name, target.options, target.batch_schema), group)
        return [task.id for task in tasks]

    def enqueue_batch(
        self, target: Definition, id: str, total: int, payloads: Iterable[bytes], on_progress: Callable[[int], object]
    ) -> int:
        """Store the `data` of `total` calls as `<id>-1`, `<id>-2` and so on, in flat memory. Returns how many were new.

        Redis keeps a mark of how far the batch came and a digest of what it held, since ids alone would stop guarding
        against a repeat once the first tasks had run and expired.
        """
        payloads, digest = iter(payloads), hashlib.sha256()
        stored, _, stored_digest = queue.batch_progress(self._store, id).partition(" ")
        done, new = int(stored or 0), 0
        for data in itertools.islice(payloads, done):
            digest.update(data)
        if done and digest.hexdigest() != stored_digest:
            used = "{} was used for {} that this file does not begin with"
            raise InvalidInput(Wording(used, Parameter("id", id), counted(done, "task")))
        queue.check_ids(self._store, target.name, (f"{id}-{number}" for number in range(done + 1, total + 1)))
        on_progress(done)
        spec = queue.task_spec(target.name, target.options, target.batch_schema)
        for group in queue.in_groups(TaskData(f"{id}-{n}", data) for n, data in enumerate(payloads, done + 1)):
            digest.update(b"".join(task.data for task in group))
            new += queue.enqueue(self._store, spec, group, BatchMark(id, f"{done + len(group)} {digest.hexdigest()}"))
            on_progress(done := done + len(group))
        return new

    def start(self, call: Call) -> str:
        return records.start(self._store, call)
