"""Django's database connections: stale ones are closed around an attempt, as they are around a request."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django import db
from django.conf import settings

from clockout._execute.attempt import Attempt
from clockout._execute.integrations import Integration

log = logging.getLogger("clockout.worker")


class Django(Integration):
    @contextlib.contextmanager
    def running(self, attempt: Attempt) -> Iterator[None]:
        """As under ASGI, an attempt's `sync_to_async` calls get a thread of their own, and so their own connections."""
        marker = ThreadSensitiveContext()
        token = SyncToAsync.thread_sensitive_context.set(marker)
        _close_stale_connections()
        try:
            yield
        finally:
            SyncToAsync.thread_sensitive_context.reset(token)
            if thread := SyncToAsync.context_to_thread_executor.pop(marker, None):
                thread.submit(db.connections.close_all)
                thread.shutdown(wait=False)
            _close_stale_connections()


def _close_stale_connections() -> None:
    if settings.configured and asyncio._get_running_loop() is None:  # noqa: SLF001
        for connection in db.connections.all(initialized_only=True):
            if connection.in_atomic_block:  # Django would close it, and then never open it again.
                log.warning("a transaction was left open on the database %s, and is rolled back", connection.alias)
                del db.connections[connection.alias]
                connection.close()
        db.close_old_connections()
        db.reset_queries()
