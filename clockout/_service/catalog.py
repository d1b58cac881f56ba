"""Calls by name: finding what workers have published, with a short memory."""

import functools
import json
import time

from clockout._core.errors import InvalidInput
from clockout._core.text import suggest
from clockout._core.wording import Parameter, Wording
from clockout._define.calls import WITH_ARTICLE, Kind
from clockout._define.definitions import Definition
from clockout._define.published import Published, schema_digest
from clockout._store.fleet import types, versions
from clockout._store.store import Store

LIST_OPTION: dict[Kind, str] = {"activity": "task_list", "workflow": "decider_list"}

_FRESH_FOR = 2.0
_OTHER: dict[Kind, Kind] = {"activity": "workflow", "workflow": "activity"}


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[tuple[Kind, str], tuple[float, Published]] = {}

    def recall(self, target: Definition) -> Published | None:
        """What `find` has lately found. It asks Redis nothing."""
        read_at, found = self._seen.get((target.kind, target.name), (0.0, None))
        return found if time.monotonic() - read_at < _FRESH_FOR else None

    def find(self, target: Definition) -> Published:
        """A name that no worker has published is refused, unless the options say which list it goes to."""
        if found := self._look_up(target):
            return found
        kind, name = target.kind, target.name
        if versions.describe(self._store, other := _OTHER[kind], name):
            verb = "start" if other == "workflow" else "enqueue"
            raise InvalidInput(f"{name} is registered as {WITH_ARTICLE[other]}: use `{verb}`")
        unknown = f"no worker has registered {WITH_ARTICLE[kind]} named {name!r}.{self._suggestion(target)}"
        advice, where = "{} Start a worker that has it, or name its {} ({}) to send it anyway.", LIST_OPTION[kind]
        raise InvalidInput(Wording(advice, unknown, where.replace("_", " "), Parameter(where)))

    def is_unheard_of(self, target: Definition) -> bool:
        """Whether `find` would refuse it, though it looks like no mistake. A worker that is starting may have it."""
        if self._look_up(target) or versions.describe(self._store, _OTHER[target.kind], target.name):
            return False
        return not self._suggestion(target)

    def _look_up(self, target: Definition) -> Published | None:
        if found := self.recall(target):
            return found
        kind, name = target.kind, target.name
        if abouts := list(dict.fromkeys(it.about for it in versions.newest_first(self._store, kind, name))):
            found = _published(name, *abouts)
            self._seen[kind, name] = (time.monotonic(), found)
            return found
        return Published(name, {}, {}) if LIST_OPTION[kind] in target.given else None

    def _suggestion(self, target: Definition) -> str:
        return suggest(target.name, types.names(self._store, target.kind))


@functools.lru_cache(maxsize=512)
def _published(name: str, about: bytes, *earlier: bytes) -> Published:
    """Kept, since each builds a validator."""
    newest, others = json.loads(about), [_published(name, it) for it in earlier]
    digest = schema_digest(newest["schema"])
    return Published(name, newest["options"], newest["schema"], [it for it in others if it.digest != digest])
