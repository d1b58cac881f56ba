"""Django's database connections: stale ones are closed around an attempt, as they are around a request."""

import asyncio
import contextlib
from collections.abc import Iterator

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django import db
from django.conf import settings

from clockout._execute.attempt import Attempt
from clockout._execute.integrations import Integration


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
        db.close_old_connections()
        db.reset_queries()
