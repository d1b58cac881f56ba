"""Seeded loads. Tasks arrive at random, at a rate that depends on the time."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

HOUR = 3600


class Task(NamedTuple):
    arrives: float
    takes: float


@dataclass(frozen=True)
class Load:
    seconds: float
    tasks: Sequence[Task]
    # When the rate jumps without warning. The start is such a time.
    jumps: Sequence[float] = (0,)


def draw(
    dice: random.Random, seconds: float, rate: Callable[[float], float], peak: float, takes: Callable[[], float]
) -> list[Task]:
    tasks, now = [], 0.0
    while (now := now + dice.expovariate(peak)) < seconds:
        if dice.random() * peak < rate(now):
            tasks.append(Task(now, takes()))
    return tasks


def bursty(seed: int) -> Load:
    """Half a task a second, and 8 to 16 in bursts of 5 to 15 minutes, 10 to 30 minutes apart. Each takes about 4 s."""
    dice, bursts, end = random.Random(seed), [], 0.0
    while (start := end + dice.uniform(600, 1800)) < 2 * HOUR - 900:
        bursts.append((start, end := start + dice.uniform(300, 900), dice.uniform(8, 16)))

    def rate(now: float) -> float:
        return next((rate for start, end, rate in bursts if start <= now < end), 0.5)

    tasks = draw(dice, 2 * HOUR, rate, 16, lambda: dice.expovariate(1 / 4))
    return Load(2 * HOUR, tasks, [0, *(start for start, _, _ in bursts)])


def daily(seed: int) -> Load:
    """A day in six hours, from 0.3 tasks a second to 5.7 and back. A task takes about 10 s."""
    dice, day = random.Random(seed), 6 * HOUR
    return Load(
        day, draw(dice, day, lambda now: 3 - 2.7 * math.cos(math.tau * now / day), 5.7, lambda: dice.expovariate(0.1))
    )


def heavy_tailed(seed: int) -> Load:
    """Five tasks a second. Half take under 1 s, and one in a hundred over 100 s, up to half an hour."""
    dice = random.Random(seed)
    return Load(2 * HOUR, draw(dice, 2 * HOUR, lambda _: 5, 5, lambda: min(dice.lognormvariate(0, 2), HOUR / 2)))


LOADS = {"Bursty": bursty, "Daily": daily, "Heavy-tailed": heavy_tailed}
