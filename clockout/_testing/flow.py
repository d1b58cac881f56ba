"""Flow control in the simulation: which of the waiting tasks starts next, and when."""

import itertools
import math
import sys
from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from clockout._app import flow, flow_keys
from clockout._app.calls import Call
from clockout._core.errors import InvalidInput
from clockout._core.limits import millis


class Waiting(NamedTuple):
    is_waiting: Callable[[], bool]
    begin: Callable[[], None]
    # Asked once it has begun.
    is_running: Callable[[], bool]
    slots: int = 1


class _Gate(NamedTuple):
    """One key of a limit, or of a rate, which has a `per` in milliseconds."""

    key: tuple[str, ...]
    most: int
    per: int | None


class _InLine(NamedTuple):
    # Negative for a task that was put at the front.
    order: int
    gates: tuple[_Gate, ...]
    waiting: Waiting


def _order_of_first(lane: deque[_InLine]) -> int:
    return lane[0].order


class _Share:
    """The waiting tasks of one priority and one fair key. Those that have the same gates are in one lane."""

    def __init__(self) -> None:
        self._by_gates: dict[tuple[_Gate, ...], deque[_InLine]] = {}
        # In the order of their first tasks.
        self._lanes: list[deque[_InLine]] = []

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def add(self, task: _InLine) -> None:
        lane = self._take_lane(task.gates)
        (lane.appendleft if task.order < 0 else lane.append)(task)
        self._put_back(lane)

    def remove(self, first: _InLine) -> None:
        lane = self._take_lane(first.gates)
        lane.popleft()
        self._put_back(lane)

    def firsts(self) -> Iterator[_InLine]:
        """The first task of each lane, the oldest first. Any that is no longer waiting is removed on the way."""
        at = 0
        while at < len(self._lanes):
            if (first := self._lanes[at][0]).waiting.is_waiting():
                yield first
                at += 1
            else:
                self.remove(first)

    def _take_lane(self, gates: tuple[_Gate, ...]) -> deque[_InLine]:
        if lane := self._by_gates.pop(gates, None):
            del self._lanes[bisect_left(self._lanes, _order_of_first(lane), key=_order_of_first)]
        return lane or deque()

    def _put_back(self, lane: deque[_InLine]) -> None:
        if lane:
            self._by_gates[lane[0].gates] = lane
            insort(self._lanes, lane, key=_order_of_first)


_Shares = OrderedDict[tuple[str, ...] | None, _Share]


class Line:
    """All the waiting tasks, whatever their task lists. They share so many `slots`, or no end of them."""

    def __init__(self) -> None:
        self.slots: int | None = None
        self._in_slots: list[Waiting] = []
        # By priority, the shares in the order of their turns. Plain tasks are one more, under None.
        self._shares: dict[int, _Shares] = defaultdict(OrderedDict)
        self._order = itertools.count(1)
        self._running: dict[tuple[str, ...], list[Waiting]] = defaultdict(list)
        self._starts: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._holds: dict[tuple[str, ...], int] = {}

    def __bool__(self) -> bool:
        return bool(self._shares)

    def join(self, call: Call, waiting: Waiting, *, at_front: bool) -> None:
        fair_key = flow_keys.as_key(call.options.fair_by or (), call.keys or {})
        is_plain = set(call.options.flow_options) <= {"unique"}
        waiting = waiting._replace(slots=call.options.slots)
        if self.slots and waiting.slots > self.slots:
            raise InvalidInput(f"{call.name} fills {waiting.slots} slots, and this Environment has only {self.slots}")
        share = self._shares[call.options.priority].setdefault(None if is_plain else fair_key, _Share())
        share.add(_InLine(next(self._order) * (-1 if at_front else 1), _gates_of(call), waiting))

    def hold_rate(self, call: Call, until: int) -> None:
        if call.options.rate:
            key = _gates_of(call)[-1].key
            self._holds[key] = max(until, self._holds.get(key, 0))

    def start_next(self, now: int) -> float:
        """Returns `now` if it started a task, and otherwise the soonest that a rate lets one start."""
        soonest = math.inf
        for priority in sorted(self._shares, reverse=True):
            shares = self._shares[priority]
            for fair_key, share in _in_turn(shares):
                for task in share.firsts():
                    if (opens := max([now, *map(self._opens, task.gates)])) > now:
                        soonest = min(soonest, opens)
                    elif self._has_room(task.waiting):
                        shares.move_to_end(fair_key)
                        share.remove(task)
                        self._start(task.waiting, task.gates, now)
                        return now
                    else:
                        return soonest
                if not share:
                    del shares[fair_key]
            if not shares:
                del self._shares[priority]
        return soonest

    def _has_room(self, waiting: Waiting) -> bool:
        self._in_slots = [it for it in self._in_slots if it.is_running()]
        return not self.slots or sum(it.slots for it in self._in_slots) + waiting.slots <= self.slots

    def _opens(self, gate: _Gate) -> float:
        if gate.per is None:
            running = self._running[gate.key] = [it for it in self._running[gate.key] if it.is_running()]
            return math.inf if len(running) >= gate.most else 0
        starts = self._starts[gate.key]
        return max(starts[-gate.most] + gate.per + 1 if len(starts) >= gate.most else 0, self._holds.get(gate.key, 0))

    def _start(self, waiting: Waiting, gates: tuple[_Gate, ...], now: int) -> None:
        for gate in gates:
            if gate.per is None:
                self._running[gate.key].append(waiting)
            else:
                self._starts[gate.key].append(now)
        if self.slots:
            self._in_slots.append(waiting)
        waiting.begin()


def _gates_of(call: Call) -> tuple[_Gate, ...]:
    gates = tuple(
        _Gate(
            (option, rule["name"] or call.name, *flow_keys.as_key(rule["by"], call.keys or {})),
            rule["count"],
            millis(rule["per"]) if "per" in rule else None,
        )
        for option in flow.GATES
        if (rule := call.options.given.get(option))
    )
    if call.options.fair_by and call.options.rate and not call.options.rate["by"]:
        # It is there to be held, so that one tenant's `RetryAfter` stops no other.
        fair_key = flow_keys.as_key(call.options.fair_by, call.keys or {})
        return *gates, _Gate(("hold", *gates[-1].key, *fair_key), sys.maxsize, 0)
    return gates


def _in_turn(shares: _Shares) -> Iterator[tuple[tuple[str, ...] | None, _Share]]:
    """The caller may delete each as it comes. Only a few are copied at a time, since the first will mostly do."""
    kept = 0
    while page := list(itertools.islice(shares.items(), kept, 2 * kept + 1)):
        yield from page
        kept += sum(key in shares for key, _ in page)
