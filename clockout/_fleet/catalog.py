"""The activities and workflows that workers have published, for callers that know them only by name."""

import functools
import json
import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from clockout._app.calls import WITH_ARTICLE, Kind
from clockout._app.definitions import Definition
from clockout._app.published import Published, schema_digest
from clockout._core.errors import InvalidInput
from clockout._core.text import suggest
from clockout._core.wording import Parameter, Wording
from clockout._fleet import build_profile, hooks, name_clashes
from clockout._fleet.membership import CannotJoin, Identity
from clockout._fleet.name_clashes import AppRecord, Apps, Known
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks import builds, versions
from clockout._tasks.builds import Ability, Build
from clockout._values.encoding import dumps

if TYPE_CHECKING:
    from clockout._app.app import Registry


log = logging.getLogger("clockout.worker")

LIST_OPTION: dict[Kind, str] = {"activity": "task_list", "workflow": "decider_list"}

_FRESH_FOR = 2.0
_OTHER: dict[Kind, Kind] = {"activity": "workflow", "workflow": "activity"}


class PublishedType(NamedTuple):
    kind: Kind
    name: str
    # Its `options` and `schema`, as JSON.
    about: bytes


class PublishedApp(NamedTuple):
    digest: str
    incarnation: str
    # None if it is the latest already.
    record: bytes | None
    # Of the apps that it was compared with.
    version: int
    # The records and the incarnations to forget.
    outdated: list[str]
    gone: list[str]


@script("publish_types.lua", WhenFull.RUN)
def _publish(*, types: list[PublishedType], app: PublishedApp | None, build: str) -> bool:
    """Each type replaces the one of its name, unless a later build that has it is live.

    False, with nothing written, if the apps have changed.
    """


class Publisher:
    """Making one builds the schemas, which refuses unusable annotations before the worker takes anything."""

    def __init__(self, registry: "Registry", identity: Identity, app_name: str, reaches: Sequence[str] = ()) -> None:
        """`reaches` are its abilities to read values: its keys and its blob store."""
        definitions = registry.definitions
        self.types = [PublishedType(it.kind, it.name, dumps(it.about())) for it in definitions]
        for definition in definitions:
            for refusal in definition.signature.refusals:
                log.warning("%s", refusal)
        self._app = AppRecord.of(registry, identity, app_name)
        self._incarnation = identity.incarnation
        self.build = _build_for(registry, identity, self.types, reaches)

    def publish(self, store: Store) -> None:
        """Called before the worker joins, and again if it has to rejoin. Refused if a function is another app's."""
        while True:
            found = name_clashes.read(store)
            rivals = [it for it in found.current() if self._app.clashes(it.record)]
            for rival in rivals:  # An app that is down keeps its names, since its tasks may be waiting for it.
                if not self._app.is_renamed(rival.record, is_live=rival.is_live):
                    clash = name_clashes.describe_clash(self._app, rival.record)
                    raise CannotJoin(f"{clash}. {name_clashes.ways_out(store, rival.record)}")
            app = self._published(found, rivals) if self.types else None
            if _publish(store, types=self.types, app=app, build=self.build.digest):
                break

    def _published(self, found: Apps, rivals: list[Known]) -> PublishedApp:
        """Each rival is this app under an earlier name, and is forgotten once it has no worker left."""
        digest = self._app.digest
        kept = {it.digest for it in found.current()} - {it.digest for it in rivals}
        outdated = [it.digest for it in found.known if not (it.is_wanted or it.digest in kept or it.digest == digest)]
        is_latest = any(it.digest == digest and it.order == found.version for it in found.known)
        record = None if is_latest else self._app.text
        return PublishedApp(digest, self._incarnation, record, found.version, outdated, found.gone)


def _build_for(registry: "Registry", identity: Identity, types: list[PublishedType], reaches: Sequence[str]) -> Build:
    from clockout._tasks.flow.placement import declared_rules  # A producer has no need of it.

    schemas = {builds.requires_function(it.kind, it.name): it.signature.digest for it in registry.definitions}
    if rules := {rule for it in registry.rules.values() for rule in declared_rules(it.name, it.given).split()}:
        schemas["rules"] = " ".join(sorted(rules))
    schemas |= {f"hooks {it.kind} {it.name}": it.hooks for it in hooks.hooked_types(registry)}
    schemas |= dict.fromkeys(reaches, "yes")
    too_heavy = (it for it in registry.activities.values() if it.options.slots > identity.concurrency)
    schemas |= {builds.too_few_slots(it.name): "yes" for it in too_heavy}
    lines = {
        name: getattr(getattr(it.function, "__code__", None), "co_firstlineno", 0)
        for name, it in registry.workflows.items()
    }
    timings = {name: list(it.timing.plain()) for name, it in registry.schedules.items()}
    build = builds.build_of(schemas, [identity.build, identity.source, lines, timings])
    abouts = [Ability(f"about {it.kind} {it.name}", it.about.decode()) for it in types]
    return build._replace(abilities=[*build.abilities, *abouts, build_profile.ability_of(registry)])


def names(store: Store, kind: Kind) -> list[str]:
    return sorted(name.decode() for name in store.call("HKEYS", store.keys.types + kind))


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
        return suggest(target.name, names(self._store, target.kind))


@functools.lru_cache(maxsize=512)
def _published(name: str, about: bytes, *earlier: bytes) -> Published:
    """Kept, since each builds a validator."""
    newest, others = json.loads(about), [_published(name, it) for it in earlier]
    digest = schema_digest(newest["schema"])
    return Published(name, newest["options"], newest["schema"], [it for it in others if it.digest != digest])
