"""The retry policy of an activity."""

import builtins
import math
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from clockout._core.errors import Failure, InvalidInput, RetryAfter
from clockout._core.limits import MAX_DURATION, Duration, optional_seconds, seconds
from clockout._core.text import quoted
from clockout._values.failures import type_of

_ENDLESS = 2**53  # How endless attempts are stored, since every release can count to that.


class _NotGiven(int):
    """A default that can be told from the same number given on purpose."""


_USUAL_ATTEMPTS = _NotGiven(3)

Errors = Iterable[type[BaseException] | str] | type[BaseException]


@dataclass(frozen=True, init=False)
class Retry:
    """How often, and how soon, a task or a run is tried again after it fails.

    Each wait is shortened at random by up to a quarter, so that tasks which failed together do not retry together.

    `on` and `never` take exception classes, which cover their subclasses, or names, with or without their package. An
    error from another process, such as an activity's error in its workflow, matches by its own name. If that error is
    one of Python's own, it matches by its base classes too.

    Attributes:
        attempts: How many attempts to make in all, counting the first. `None` means no limit. The default is 3, or no
            limit if you give `within`.
        delay: The wait before the first retry, in seconds.
        backoff: The factor by which each further wait grows.
        max_delay: The longest wait. The default is 5 minutes, or 10 times `delay` if that is more.
        never: Errors that are not retried, even if `on` covers them.
        on: The only errors that are retried, or `None` for all. Include `ActivityTimedOut` to retry timeouts.
        within: How long to keep trying, from the start of the first attempt. No retry is planned for later than that.

    Example:
        ```python
        @app.activity(retry=Retry(on=[ConnectionError], within=timedelta(days=3)))
        def deliver(url: str) -> None: ...
        ```
    """

    attempts: int | None
    delay: float
    backoff: float
    max_delay: float
    never: tuple[str, ...]
    on: tuple[str, ...] | None
    within: float | None

    def __init__(
        self,
        attempts: int | None = _USUAL_ATTEMPTS,
        *,
        delay: Duration = 1,
        backoff: float = 2,
        max_delay: Duration | None = None,
        never: Errors = (),
        on: Errors | None = None,
        within: Duration | None = None,
    ) -> None:
        if attempts is _USUAL_ATTEMPTS:
            attempts = int(_USUAL_ATTEMPTS) if within is None else None
        if attempts in (None, math.inf, _ENDLESS):
            attempts = None
        elif isinstance(attempts, bool) or not isinstance(attempts, int) or attempts < 1:
            raise InvalidInput(f"Retry's attempts must be a whole number from 1 up, or None, not {quoted(attempts)}")
        if not isinstance(backoff, int | float) or not 1 <= backoff <= 1000:
            raise InvalidInput(f"Retry's backoff must be a factor from 1 to 1000, not {quoted(backoff)}")
        only = None if on is None else _names("on", on)
        if only == ():
            raise InvalidInput("Retry's on names no error, so nothing would be retried; leave it out to retry them all")
        first = seconds("Retry's delay", delay, zero=True)
        longest = min(max(300, 10 * first), MAX_DURATION) if max_delay is None else max_delay
        vars(self).update(
            attempts=attempts,
            delay=first,
            backoff=backoff,
            max_delay=seconds("Retry's max_delay", longest, zero=True),
            never=_names("never", never),
            on=only,
            within=optional_seconds("Retry's within", within),
        )


def _names(option: str, errors: object) -> tuple[str, ...]:
    kinds: list[Any] = list(errors) if isinstance(errors, Iterable) and not isinstance(errors, str) else [errors]
    if not all(isinstance(it, str) or (isinstance(it, type) and issubclass(it, BaseException)) for it in kinds):
        raise InvalidInput(f"Retry's {option} takes exception classes or their names, not {quoted(kinds)}")
    return tuple(kind if isinstance(kind, str) else _with_package(kind) for kind in kinds)


def _with_package(kind: type) -> str:
    """Many packages have a `ConnectionError`. A script has another name when a worker imports it."""
    package = str(kind.__module__).partition(".")[0]
    return kind.__name__ if package in ("__main__", "__mp_main__") else f"{package}.{kind.__name__}"


def _is_named(error: BaseException, name: str) -> bool:
    """A name may have its package, as in `json.JSONDecodeError`, though the class is defined further in."""
    path, _, last = name.rpartition(".")
    package = path.partition(".")[0]
    kinds = type(error).__mro__
    if issubclass(type(error), Failure):  # It has only the name of its cause, which for Python's own gives their bases.
        if type_of(error) in (name, last):
            return True
        kinds += getattr(getattr(builtins, type_of(error), None), "__mro__", ())
    return any(kind.__name__ == last and package in ("", str(kind.__module__).partition(".")[0]) for kind in kinds)


def dump_retry(retry: Retry) -> dict[str, Any]:
    lists = {"never": list(retry.never), "on": retry.on and list(retry.on)}
    stored = {**vars(retry), "attempts": retry.attempts or _ENDLESS, **lists}
    return {name: value for name, value in stored.items() if value is not None}


def load_retry(stored: Mapping[str, Any] | None) -> Retry | None:
    return None if stored is None else Retry(**stored)


def retry_wait(retry: Retry | None, attempt: int, error: BaseException, tried_for: float) -> float | None:
    """The seconds until the next attempt, now that `attempt` ended in `error`. None when there is to be none.

    `tried_for` is the seconds since the first began. The jitter decides nothing, since a workflow's retry is replayed.
    """
    if retry is None or attempt >= (retry.attempts or math.inf):
        return None
    time_left = (retry.within or math.inf) - tried_for
    if issubclass(type(error), RetryAfter) and vars(error).get("counts"):
        asked: float = vars(error)["delay"]
        return asked if asked <= time_left else None
    if any(_is_named(error, it) for it in retry.never) or (
        retry.on and not any(_is_named(error, it) for it in retry.on)
    ):
        return None
    try:
        wait = min(retry.delay * float(retry.backoff) ** (attempt - 1), retry.max_delay)
    except OverflowError:
        wait = retry.max_delay if retry.delay else 0
    return wait * _jitter.uniform(0.75, 1) if wait <= time_left else None


_jitter = random.SystemRandom()  # Unmoved by a task's `random.seed`, and different in every forked child.
