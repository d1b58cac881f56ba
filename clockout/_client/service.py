"""One fleet, and all that can be done with it. `Client`, the commands and the console all work through this.

Most parts are imported on first use, so that a short command starts quickly.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, ClassVar

from clockout._client.inspect import Inspect
from clockout._core.small_tools import cached_property
from clockout._redis import credentials
from clockout._redis.store import Store
from clockout._values.settings import ValueSettings

if TYPE_CHECKING:
    from clockout._client.async_submit import AsyncSubmit
    from clockout._client.control import Control
    from clockout._client.submit import Submit
    from clockout._core.models import Migration
    from clockout._fleet.autoscale.autoscaler import Autoscaler
    from clockout._fleet.autoscale.goal import Goal, ScalingDecision
    from clockout._fleet.restart.asking import Restart
    from clockout._fleet.selection import Selection
    from clockout._fleet.shutdown.asking import Shutdown
    from clockout._fleet.statistics import Statistics
    from clockout._incidents.task_actions import Incidents
    from clockout._tasks.tokens import Tokens

_BLOB_STORE_TRIED_FOR = 10.0


class Service:
    """Its methods return models, and its errors name no flags. It connects on first use."""

    # While `testing.capture` is in force, every client uses this in place of its own.
    stand_in: ClassVar["Service | None"] = None

    def __init__(
        self,
        url: str | None = None,
        *,
        prefix: str | None = None,
        timeout: float | None = None,
        keys: str | Iterable[str] | None = None,
        blob_url: str | None = None,
        credential_provider: credentials.Provider | None = None,
    ) -> None:
        login = credentials.source_of(credential_provider)
        values = ValueSettings.of(keys, blob_url, retry_for=timeout or _BLOB_STORE_TRIED_FOR)
        self._store = (
            Store.limited_to(timeout, url, prefix=prefix, values=values, login=login)
            if timeout
            else Store(url, prefix=prefix, values=values, login=login)
        )
        # Calls a function that checks or encodes values, under this client's own settings.
        self.allowing = values.allowance.within
        self.url = self._store.redis.url
        self.shown_url = self._store.redis.shown
        # Equal for the clients of one fleet.
        self.place: object = (self.url, self._store.prefix)
        self.inspect = Inspect(self._store)

    @cached_property
    def control(self) -> "Control":
        from clockout._client.control import Control

        return Control(self._store)

    @cached_property
    def incidents(self) -> "Incidents":
        from clockout._incidents.task_actions import Incidents

        return Incidents(self._store)

    @cached_property
    def statistics(self) -> "Statistics":
        from clockout._fleet.statistics import Statistics

        return Statistics(self._store)

    @cached_property
    def submit(self) -> "Submit":
        from clockout._client.submit import Submit

        return Submit(self._store)

    @cached_property
    def async_submit(self) -> "AsyncSubmit":
        from clockout._client.async_submit import AsyncSubmit

        return AsyncSubmit(self._store, self.submit)

    @cached_property
    def tokens(self) -> "Tokens":
        from clockout._tasks.tokens import Tokens

        return Tokens(self._store)

    @cached_property
    def shutdown(self) -> "Shutdown":
        from clockout._fleet.shutdown.asking import Shutdown

        return Shutdown(self._store)

    @cached_property
    def restart(self) -> "Restart":
        from clockout._fleet.restart.asking import Restart

        return Restart(self._store)

    def autoscaler(
        self,
        goal: "Goal",
        filters: "Selection",
        scale: str | None,
        *,
        dry_run: bool,
        on_decision: Callable[["ScalingDecision"], object] | None,
    ) -> "Autoscaler":
        from clockout._fleet.autoscale.autoscaler import Autoscaler

        return Autoscaler(self._store, goal, filters, scale, dry_run=dry_run, on_decision=on_decision)

    def migrate(self, *, dry_run: bool, on_progress: Callable[[int, int], object]) -> "Migration":
        """`on_progress` is told how many tasks and runs it has come past."""
        from clockout._migrations import running

        store = Store(self.url, prefix=self._store.prefix, takes_any_format=True, login=self._store.redis.login)
        with contextlib.closing(store):
            return running.migrate(store, dry_run=dry_run, on_progress=lambda counts: on_progress(*counts))

    def close(self) -> None:
        self._store.close()
