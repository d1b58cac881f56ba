"""A child that runs tasks: settle what has ended, claim for the free slots, wait; and again."""

import contextlib
import logging
import math
import random
from collections.abc import Callable
from typing import Any, cast

from clockout._core.errors import RedisFull, RedisUnavailable
from clockout._store.redis import bell
from clockout._store.tasks import claims
from clockout._store.tasks.claims import Claim, Settlement
from clockout_worker.child.activity_work import ClaimedWork, Desk, work_for
from clockout_worker.child.child import Child, resident_bytes
from clockout_worker.process.shared_status import Phase

log = logging.getLogger("clockout.worker")

SOLO = "solo"
_RECHECK_WHILE_CLOSED = 1.0


def serve_tasks(child: Child) -> None:
    server = _Server(child)
    # A stopping child with nothing to settle need not wait for Redis. What a lost reply claimed is taken back for it.
    with contextlib.suppress(RedisUnavailable, RedisFull), contextlib.closing(server.listener):
        server.serve()


class _Server:
    def __init__(self, child: Child) -> None:
        self._child = child
        self._settings = settings = child.settings
        self._slots = child.slots
        self._desk = Desk(child)
        self._lists = list(settings.who.task_lists)
        self._settlements: list[Settlement] = []
        self._foreign: dict[str, Any] = {}
        self._allowance = settings.max_tasks_per_child or math.inf
        link = child.link.with_patience(math.inf, unless=lambda: self._is_done() and self._slots.is_empty)
        role: claims.Role = "solo" if child.seat == SOLO else "alone" if self._slots.size == 1 else "shared"
        self._seat = claims.Seat(link, settings.who.incarnation, child.seat, role)
        self.listener = bell.Listener(link, bell.task_bells(self._lists))
        self._foreign_work: Callable[[Claim], ClaimedWork] | None = None
        if settings.rq:
            from clockout_worker.rq.job_work import work_maker

            self._foreign_work = work_maker(self._desk, settings.rq)

    def serve(self) -> None:
        child, slots, seat = self._child, self._slots, self._seat
        rung: str | None = ""
        while True:
            if ended := slots.collect():
                self._settle(cast(list[ClaimedWork], ended))
            want = 0 if self._is_leaving() else int(min(slots.free, self._allowance))
            if self._settlements or rung or (want and (rung is not None or (seat.is_open and not seat.saw_empty))):
                child.enter(Phase.SERVING)
                self._exchange(want, rung or "")
                rung = None
            elif slots.is_empty and (self._is_leaving() or child.seat == SOLO):
                return
            else:
                rung = self._wait(want)

    def _is_leaving(self) -> bool:
        return self._allowance <= 0 or bool(self._slots.abandoned) or self._child.stopping()

    def _is_done(self) -> bool:
        return not self._settlements and self._child.stopping()

    def _exchange(self, want: int, rung: str) -> None:
        claimed = self._seat.exchange(self._settlements, want, self._lists, rung)
        self._settlements = []
        for id in self._seat.left_to_rq:
            if rejected := self._foreign[id].settle_success_with_rq():
                self._settlements.append(rejected)
        if self._seat.left_to_rq:
            self._seat.saw_empty = False  # Its dependents have just been enqueued.
        self._foreign.clear()
        if not claimed:
            return
        if self._child.stopping():  # Claimed in the instant of the stop. The last goes first, to keep their order.
            self._settlements += [claim.handed_back() for claim in reversed(claimed)]
            return
        self._reorder(claimed[-1].list)
        batch: list[ClaimedWork] = []
        unrun: list[ClaimedWork] = []
        for claim in claimed:
            work = self._foreign_work(claim) if claim.is_foreign and self._foreign_work else work_for(self._desk, claim)
            (batch if work.runs() else unrun).append(work)
        self._allowance -= len(batch)
        self._settle(unrun)
        self._slots.start(batch)

    def _settle(self, ended: list[ClaimedWork]) -> None:
        for work in ended:
            if settlement := work.settle():
                self._settlements.append(settlement)
                if work.claim.is_foreign:
                    self._foreign[work.id] = work
            elif work.claim.is_foreign:
                self._seat.saw_empty = False  # RQ may have enqueued it again, or its dependents.
        most = self._settings.max_memory_per_child
        if ended and most and self._allowance > 0 and (used := resident_bytes()) > most:
            log.info("child %s uses %d MB, so it will be replaced", self._child.seat, used // 2**20)
            self._allowance = 0

    def _wait(self, want: int) -> str | None:
        """Returns the bell that rang; "" if it is worth claiming anyway; or None."""
        child = self._child
        if self._slots.is_empty:
            child.enter(Phase.WAITING)
        # A wait that began while it had room is heard out, so that the bell can be passed on.
        if (want and self._seat.is_open) or self.listener.is_listening:
            rung = self.listener.wait(child.waker.fd, math.inf if self._seat.is_open else _RECHECK_WHILE_CLOSED)
            if rung is None:
                child.waker.clear()
            return rung if self._seat.is_open else rung or ""
        child.pause(_RECHECK_WHILE_CLOSED)
        return "" if want else None

    def _reorder(self, served: str) -> None:
        if self._settings.dequeue_strategy == "round_robin":
            after = self._lists.index(served) + 1
            self._lists = self._lists[after:] + self._lists[:after]
        elif self._settings.dequeue_strategy == "random":
            random.shuffle(self._lists)
