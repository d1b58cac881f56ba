"""One fleet, and all that can be done with it."""

from functools import cached_property
from typing import TYPE_CHECKING

from clockout._service.control import Control
from clockout._service.inspect import Inspect
from clockout._store.store import Store

if TYPE_CHECKING:
    from clockout._service.restart import Restart
    from clockout._service.shutdown import Shutdown
    from clockout._service.submit import Submit


class Service:
    """Its methods return models, and its errors name no flags. It connects on first use."""

    def __init__(self, url: str | None = None, *, prefix: str | None = None) -> None:
        self._store = Store(url, prefix=prefix)
        self.url = self._store.redis.url
        self.shown_url = self._store.redis.shown
        self.inspect = Inspect(self._store)
        self.control = Control(self._store)

    # These bring pydantic, which a command that only reads has no need of.

    @cached_property
    def submit(self) -> "Submit":
        from clockout._service.submit import Submit

        return Submit(self._store)

    @cached_property
    def shutdown(self) -> "Shutdown":
        from clockout._service.shutdown import Shutdown

        return Shutdown(self._store)

    @cached_property
    def restart(self) -> "Restart":
        from clockout._service.restart import Restart

        return Restart(self._store)

    def close(self) -> None:
        self._store.close()
