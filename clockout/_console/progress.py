"""Doing a change on a thread of its own, and answering with lines of progress if the request asks for those."""

import contextvars
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from clockout._console import replies
from clockout._console.readings import Tell
from clockout._console.replies import Outcome, Problem
from clockout._core.errors import ClockoutError
from clockout._core.small_tools import do_nothing

# With its HTTP status.
Answer = tuple[int, Outcome | Problem]
Work = Callable[[Tell], Answer]

# A server sets it as it begins to exit. Long actions then stop, and say how far they came.
CLOSING = threading.Event()

_LINES = "application/x-ndjson"
_TELL_EVERY = 0.1
# The process waits for these threads as it exits, so that what they have done gets into the log.
_THREADS = ThreadPoolExecutor(100, "clockout-console action")


class HungUp(Exception):
    """Whoever asked has gone, or the console is going. The work stops at the end of its step."""


def respond(request: Request, work: Work) -> Response:
    if _LINES in request.headers.get("accept", ""):
        return StreamingResponse(_lines_of(work), media_type=_LINES)
    status, answer = _begin(work, do_nothing).result()
    return replies.as_json(answer, status)


def _begin(work: Work, tell: Tell) -> Future[Answer]:
    def tell_unless_closing(done: int, total: int) -> None:
        if CLOSING.is_set():
            raise HungUp
        tell(done, total)

    def run() -> Answer:
        try:
            return work(tell_unless_closing)
        except ClockoutError as error:
            return replies.explain(error)
        except HungUp:
            return 503, Problem("the console is closing")
        except Exception:
            logging.getLogger("clockout").exception("an action in the console failed")
            return 500, Problem("the console failed; its log says why", "unknown")

    return _THREADS.submit(contextvars.copy_context().run, run)


async def _lines_of(work: Work) -> AsyncIterator[str]:
    """Lines of `{"done", "total"}`, and then one with the outcome or the problem."""
    lines, has_left, told_at = queue.SimpleQueue[str](), threading.Event(), time.monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal told_at
        if has_left.is_set():
            raise HungUp
        if total and time.monotonic() - told_at > _TELL_EVERY:
            told_at = time.monotonic()
            lines.put(replies.as_line({"done": done, "total": total}))

    answer = _begin(work, tell)
    answer.add_done_callback(lambda _: lines.put(""))
    try:
        while line := await run_in_threadpool(lines.get):
            yield line
        yield replies.as_line(answer.result()[1])
    finally:
        has_left.set()
