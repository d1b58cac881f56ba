"""The signals of one run, kept in order until they are awaited."""

import asyncio
from collections import defaultdict, deque

from clockout._core.events import Event


class Mailbox:
    def __init__(self) -> None:
        self._unread: dict[str, deque[tuple[int, Event]]] = defaultdict(deque)
        self._waiters: dict[str, list[asyncio.Future[None]]] = defaultdict(list)
        self._count = 0

    def put(self, signal: Event) -> None:
        self._count += 1
        self._unread[signal["name"]].append((self._count, signal))

    def wake(self, name: str) -> None:
        for waiter in self._waiters.pop(name, ()):
            if not waiter.done():
                waiter.set_result(None)

    def has(self, name: str) -> bool:
        return bool(self._unread[name])

    async def take(self, name: str) -> Event:
        """A signal leaves the box only in the step that returns it, so a wait that is cancelled loses none."""
        while not self._unread[name]:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[name] = [*(other for other in self._waiters[name] if not other.done()), waiter]
            await waiter
        return self._unread[name].popleft()[1]

    def unread(self) -> list[Event]:
        in_order = sorted(entry for entries in self._unread.values() for entry in entries)
        return [{key: signal[key] for key in ("type", "name", "payload")} for _, signal in in_order]
