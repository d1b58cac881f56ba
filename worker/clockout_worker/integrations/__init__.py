"""The integrations that need no setting up: each begins once the app has imported its library."""

import contextlib
import logging
import sys
import threading
import time
from importlib import import_module

from clockout._core.shortages import Shortage
from clockout._core.threads import spawn
from clockout._execute import integrations
from clockout._execute.attempt import Attempt

log = logging.getLogger("clockout.worker")

FLUSH_FOR = 5.0

# For each library, our module and its class.
_undiscovered = {
    "sentry_sdk": ("sentry", "Sentry"),
    "django.db": ("django", "Django"),
    "structlog": ("structlog", "Structlog"),
    "opentelemetry.sdk": ("exporters", "Exporters"),
}
_modules_seen = 0


def discover() -> None:
    """Cheap enough for every task, any of which may have imported more."""
    global _modules_seen
    if len(sys.modules) == _modules_seen:
        return
    _modules_seen = len(sys.modules)
    for library in [name for name in list(_undiscovered) if name in sys.modules]:
        if found := _undiscovered.pop(library, None):
            try:
                integrations.ACTIVE.append(getattr(import_module(f"{__name__}.{found[0]}"), found[1])())
            except Exception as error:
                log.warning("cannot work with this version of %s: %s", library, error)


def report(attempt: Attempt, error: BaseException) -> None:
    """It has failed for good."""
    discover()
    integrations.tell(lambda it: it.failed(attempt, error))


def flush(*, wait: bool = True) -> list[threading.Thread]:
    """Have each send what it holds, side by side, since one may be waiting for a server that is down."""
    discover()
    threads, until = [], time.monotonic() + FLUSH_FOR
    for integration in integrations.ACTIVE:
        if type(integration).flush is not integrations.Integration.flush:
            with contextlib.suppress(Shortage):
                threads.append(spawn("flush", lambda it=integration: _flush(it)))  # type: ignore[misc]
    for thread in threads if wait else ():
        thread.join(max(until - time.monotonic(), 0))
    return threads


def _flush(integration: integrations.Integration) -> None:
    try:
        integration.flush(FLUSH_FOR)
    except Exception as error:
        log.warning("%s could not be flushed: %s", type(integration).__name__, error)
