"""Calling an activity or a mock from inside a test."""

import asyncio
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from importlib import import_module
from typing import Any

from clockout._core.errors import Cancelled
from clockout._execute import helper_threads
from clockout._execute.attempt import Attempt
from clockout._execute.invoke import Outcome, invoke

_LOOK_EVERY = 0.01


class _Deadlines:
    """One thread cancels the attempts that are late, and ends when it finds none running.

    A thread for each attempt would cost more than most attempts do.
    """

    def __init__(self) -> None:
        self._running: dict[int, Attempt] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def enforced_for(self, attempt: Attempt) -> Iterator[None]:
        try:
            with self._lock:
                self._running[id(attempt)] = attempt
                if not (self._thread and self._thread.is_alive()):  # A fork leaves it dead.
                    self._thread = threading.Thread(target=self._enforce, name="clockout-deadlines", daemon=True)
                    self._thread.start()
            yield
        finally:
            self._running.pop(id(attempt), None)

    def _enforce(self) -> None:
        while running := self._look():
            for attempt in running:
                if time.monotonic() >= attempt.deadline:
                    attempt.cancel(attempt.first_timeout)

    def _look(self) -> list[Attempt]:
        threading.Event().wait(_LOOK_EVERY)  # A test may have mocked `time.sleep`.
        with self._lock:
            if not (running := list(self._running.values())):
                self._thread = None
        return running


_deadlines = _Deadlines()


def invoke_in_test(
    attempt: Attempt, function: Callable[[], object], *, is_mock: bool, context: Context | None = None
) -> Outcome:
    """With its timeouts enforced in real time. What should end the test, and not just the task, is raised.

    Only `capture` has a `context`. Its tasks come from the app's own code, and may share the test's database.
    """
    helper_threads.watch()
    run: Callable[[Any], Any] = asyncio.run if context is None else _run_as_django_tests_do
    context = copy_context() if context is None else context.copy()
    with _deadlines.enforced_for(attempt):
        if asyncio._get_running_loop() is None:
            outcome = context.run(invoke, attempt, function, run)
        else:  # In an async test, whose loop must not be taken for the activity's.
            with ThreadPoolExecutor(1) as thread:
                outcome = thread.submit(context.run, invoke, attempt, function).result()
    error = outcome.error
    fails_the_task = isinstance(error, Exception | SystemExit | Cancelled | asyncio.CancelledError)
    if error is not None and (not fails_the_task or (is_mock and isinstance(error, AssertionError))):
        raise error
    return outcome


def _run_as_django_tests_do(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Its `sync_to_async` calls then come back to this thread, whose connection has the test's transaction."""
    if "django.db" not in sys.modules:
        return asyncio.run(coroutine)

    async def finish() -> Any:
        return await coroutine

    return import_module("asgiref.sync").async_to_sync(finish)()
