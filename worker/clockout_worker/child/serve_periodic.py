"""The child that runs the app's periodic tasks, with a slot for each."""

import logging
import time
from typing import Any, cast

from clockout._core.text import span
from clockout._execute.ticker import Ticker
from clockout_worker.child.activity_work import without_our_frames
from clockout_worker.child.child import Child
from clockout_worker.child.slots import Work
from clockout_worker.process.shared_status import Board

log = logging.getLogger("clockout.periodic")


class _Run(Work):
    def __init__(self, ticker: Ticker, worker: str) -> None:
        super().__init__(ticker.task.name, ticker.task.name)
        self.ticker = ticker
        self.worker = worker
        self.is_async = ticker.task.is_async
        self.timeout = ticker.task.timeout or self.timeout

    def function(self) -> Any:
        return self.ticker.task.function()

    def count(self, board: Board) -> None:
        if self.timed_out:
            board.count("periodic_timed_out")
            log.error("%s ran for longer than %s", self.name, span(self.timeout))
        elif self.reason is not None and (self.noticed or self.error is not None):
            board.count("periodic_cancelled")
            log.warning("%s was cancelled by the stop", self.name)
        elif self.error is not None:
            board.count("periodic_failed")
            log.error("%s failed", self.name, exc_info=without_our_frames(self.error))
        else:
            board.count("periodic_completed")
            log.debug("%s completed in %s", self.name, span(self.took))


def serve_periodic(child: Child) -> None:
    slots, now = child.slots, time.monotonic()
    origin = child.board.origin(now)
    tickers = [Ticker(task, origin) for task in child.settings.app._periodic.values()]
    for ticker in tickers:
        if origin != now and ticker.due < now:  # This child replaces another, and keeps to its ticks.
            ticker.resume(now)
    while True:
        for run in cast(list[_Run], slots.collect()):
            run.count(child.board)
            run.ticker.resume(time.monotonic())
        leaving = child.stopping() or bool(slots.abandoned)
        if leaving and slots.is_empty:
            return
        if due := [ticker for ticker in tickers if ticker.begin(time.monotonic(), leaving)]:
            slots.start([_Run(ticker, child.settings.who.name) for ticker in due])
        else:
            child.pause(1 if leaving else min(ticker.due for ticker in tickers) - time.monotonic())
