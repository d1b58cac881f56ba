"""Answering a request with lines of progress before its outcome, if it asks for those."""

import contextvars
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from clockout._console import replies
from clockout._console.readings import Tell
from clockout._console.replies import Outcome, Problem
from clockout._core.errors import ClockoutError
from clockout._core.small_tools import do_nothing
from clockout._core.threads import spawn

# With its HTTP status.
Answer = tuple[int, Outcome | Problem]

_LINES = "application/x-ndjson"
_TELL_EVERY = 0.1


class HungUp(Exception):
    """Whoever asked has gone, so the work stops at the end of its step."""


def respond(request: Request, work: Callable[[Tell], Answer]) -> Response:
    if _LINES in request.headers.get("accept", ""):
        return StreamingResponse(_lines_of(work), media_type=_LINES)
    status, answer = work(do_nothing)
    return replies.as_json(answer, status)


async def _lines_of(work: Callable[[Tell], Answer]) -> AsyncIterator[str]:
    """Lines of `{"done", "total"}`, and then one with the outcome or the problem."""
    lines, has_left, told_at = queue.SimpleQueue[str](), threading.Event(), time.monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal told_at
        if has_left.is_set():
            raise HungUp
        if total and time.monotonic() - told_at > _TELL_EVERY:
            told_at = time.monotonic()
            lines.put(replies.as_line({"done": done, "total": total}))

    def run() -> None:
        try:
            lines.put(replies.as_line(work(tell)[1]))
        except ClockoutError as error:
            lines.put(replies.as_line(replies.explain(error)[1]))
        except HungUp:
            pass
        except Exception:
            logging.getLogger("clockout").exception("an action in the console failed")
            lines.put(replies.as_line(Problem("the console failed; its log says why", "unknown")))
        finally:
            lines.put("")

    context = contextvars.copy_context()
    spawn("console action", lambda: context.run(run))
    try:
        while line := await run_in_threadpool(lines.get):
            yield line
    finally:
        has_left.set()
