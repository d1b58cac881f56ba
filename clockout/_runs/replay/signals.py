"""What a run's code can wait for besides its commands: signals, in their order, and conditions of `wait_until`."""

import asyncio
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from clockout._runs.events import Event

# Senders are refused at a history's limit. Each signal that was accepted before may lead to this many more events.
_ROOM_FOR_A_SIGNAL = 10


class Signal(NamedTuple):
    # Its place in the history, from 1.
    number: int
    event: Event

    @property
    def slot(self) -> str:
        return slot_for(self.event["name"], is_update="update_id" in self.event)


def slot_for(name: str, *, is_update: bool) -> str:
    """An update that a reset has carried over waits as a signal does, under a name that no signal can have."""
    return f"\n{name}" if is_update else name


class Mailbox:
    """A run's unread signals. Each signal wakes the task that has waited longest for its name."""

    def __init__(self) -> None:
        self._unread: dict[str, deque[Signal]] = defaultdict(deque)
        self._waiters: dict[str, deque[asyncio.Future[None]]] = defaultdict(deque)
        self._shut_out: set[asyncio.Task[Any]] = set()
        # Each name that the code has waited for, so far.
        self.names_read: set[str] = set()
        # The signals in the batch that the code has not reached, by slot.
        self._ahead: dict[str, deque[Signal]] = {}
        # The name of each wait with a timeout of 0 that the run's backlog is about to meet.
        self.looking_for: list[str] = []
        # The length that the history may need to reach, for all its signals to be handled.
        self.room_until = 0
        # The names for which the code looked in vain, with a timeout of 0, in its last step.
        self.looked_for: set[str] = set()

    def shut_out(self, tasks: Iterable[asyncio.Task[Any]]) -> None:
        """The run's result or next input is fixed, so what these took would be lost. Their clean-up may still take."""
        self._shut_out = set(tasks)

    def _is_shut_out(self) -> bool:
        task = asyncio.current_task() if self._shut_out else None
        return task is not None and task in self._shut_out and not task.cancelling()

    def expect(self, signal: Signal) -> None:
        """The signal is in the batch that the code is about to be given."""
        self._ahead.setdefault(signal.slot, deque()).append(signal)

    def reach(self, signal: Signal) -> None:
        """The code has come to a signal's event. It may have been let in before."""
        self.room_until = max(self.room_until, signal.number) + _ROOM_FOR_A_SIGNAL
        if (ahead := self._ahead.get(signal.slot)) and ahead[0].number == signal.number:
            self.let_in(signal.slot)
        self._wake(signal.event["name"])

    def is_ahead(self, slot: str) -> bool:
        return slot in self._ahead

    def let_in(self, slot: str) -> None:
        """The next of those that are ahead can be taken from now on."""
        self._unread[slot].append(self._ahead[slot].popleft())
        if not self._ahead[slot]:
            del self._ahead[slot]

    def _wake(self, name: str) -> None:
        waiters = self._waiters[name]
        while waiters:
            if not (waiter := waiters.popleft()).done():
                waiter.set_result(None)
                return

    def has(self, name: str) -> bool:
        return bool(self._unread[name]) and not self._is_shut_out()

    async def take(self, name: str) -> Signal:
        """A signal leaves the box only in the step that returns it, so a wait that is cancelled loses none."""
        self.names_read.add(name)
        while not self.has(name):
            if self._is_shut_out():
                self._pass_on(name)
                await asyncio.Future()  # Until it is cancelled.
            waiters = self._waiters[name]
            while waiters and waiters[0].done():
                waiters.popleft()
            waiters.append(waiter := asyncio.Future[None]())
            try:
                await waiter
            except asyncio.CancelledError:
                self._pass_on(name)
                raise
        return self._unread[name].popleft()

    def has_unread(self, slot: str) -> bool:
        return bool(self._unread.get(slot))

    def take_oldest(self, slots: Iterable[str]) -> Signal | None:
        filled = [slot for slot in slots if self._unread.get(slot)]
        slot = min(filled, key=lambda it: self._unread[it][0].number, default=None)
        return None if slot is None else self._unread[slot].popleft()

    def awaited(self) -> list[str]:
        """The names for which the code is waiting now."""
        for name in [name for name, waiters in self._waiters.items() if all(it.done() for it in waiters)]:
            del self._waiters[name]  # Or each decision would go through every name that the run has ever used.
        return list(self._waiters)

    def counts(self) -> dict[str, int]:
        """How many signals of each name are unread."""
        for slot in [slot for slot, signals in self._unread.items() if not signals]:
            del self._unread[slot]
        return {slot.lstrip("\n"): len(signals) for slot, signals in self._unread.items()}

    def _pass_on(self, name: str) -> None:
        if self._unread[name]:
            self._wake(name)

    def unread(self) -> list[Signal]:
        """Those that the code has not taken, of all that its decisions have seen."""
        return sorted(itertools.chain(*self._unread.values(), *self._ahead.values()), key=lambda it: it.number)


class FirstEnginesMailbox(Mailbox):
    """Engine 1 puts a whole batch of signals in at once, so each wakes all that wait for its name."""

    def expect(self, signal: Signal) -> None:
        self._unread[signal.slot].append(signal)

    def _wake(self, name: str) -> None:
        while self._waiters[name]:
            super()._wake(name)

    def _pass_on(self, name: str) -> None:
        pass


class Conditions:
    """Those of `wait_until`. They are tested whenever the code has gone as far as it can, the longest waiting first."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], object]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._waiting[waiter := asyncio.Future[None]()] = condition
            try:
                await waiter
            finally:
                self._waiting.pop(waiter, None)

    def wake_one(self) -> bool:
        """Only one, since what it does next may make the others false again. Returns whether there was any."""
        for waiter, condition in self._waiting.items():
            try:
                if waiter.done() or not condition():
                    continue
            except Exception as error:
                waiter.set_exception(error)
            else:
                waiter.set_result(None)
            return True
        return False
