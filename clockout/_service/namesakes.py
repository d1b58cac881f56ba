"""Before a client stores a call: would a worker of another app take it, for a function of the same name?"""

import logging
import time

from clockout._core.errors import Refused
from clockout._define.definitions import Definition
from clockout._store.fleet import apps
from clockout._store.fleet.apps import AppRecord
from clockout._store.store import Store

log = logging.getLogger("clockout.client")

_FRESH_FOR = 60.0
_UNREAD: tuple[float, list[AppRecord]] = (0, [])

# For each fleet, until when its apps count as known. It outlasts a client, since some make one for each request.
_read: dict[tuple[str, str], tuple[float, list[AppRecord]]] = {}
_told: set[tuple[str, str]] = set()


class Namesakes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._fleet = store.redis.url, store.prefix

    def check(self, target: Definition) -> None:
        """Refuses if both apps have a name, and otherwise warns, once."""
        if target.app is None:
            return
        fresh_until, records = _read.get(self._fleet, _UNREAD)
        if time.monotonic() >= fresh_until:
            records = self._refresh()
        for record in records:
            if _is_another_apps(record, target):
                self._object(target)
                return

    def is_cleared(self, target: Definition) -> bool:
        """Whether what was lately read shows that `check` would have nothing to say. It asks Redis nothing."""
        if target.app is None:
            return True
        fresh_until, records = _read.get(self._fleet, _UNREAD)
        return time.monotonic() < fresh_until and not any(_is_another_apps(record, target) for record in records)

    def _refresh(self) -> list[AppRecord]:
        records = [it.record for it in apps.read(self._store, with_workers=False).current()]
        _read[self._fleet] = time.monotonic() + _FRESH_FOR, records
        return records

    def _object(self, target: Definition) -> None:
        assert target.app is not None
        ours, key = target.app.name, (self._fleet[0], f"{target.kind} {target.name}")
        if key in _told and not ours:
            return
        # Nothing is refused on old news.
        records = _read[self._fleet][1] if key in _told else self._refresh()
        others = [record for record in records if _is_another_apps(record, target)]
        for other in others:
            found = (
                f"the app {other.label} has its own {target.kind} {target.name}, and its workers serve the list "
                f"{apps.list_of(target)}, so they would run this call of {target.module}.{target.name}. "
                + apps.KEEP_APART
            )
            if ours and other.name:
                _told.discard(key)
                raise Refused(found)
            if key not in _told:
                _told.add(key)
                log.warning("%s %s", found, apps.IF_ONE_APP)


def _is_another_apps(record: AppRecord, target: Definition) -> bool:
    app, theirs = target.app, record.types[target.kind].get(target.name)
    if app is None or theirs is None:
        return False
    if app.name and record.name:
        is_other = app.name != record.name
    elif theirs[1] == target.module:
        return False
    else:
        is_other = not (apps.is_same_module(theirs[1], target.module) or apps.is_same_module(record.home, app.home))
    return is_other and apps.list_of(target) in record.serves[target.kind]
