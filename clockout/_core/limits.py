"""The stated limits, and the checks of names, ids and durations."""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from clockout._core.errors import InvalidInput
from clockout._core.text import quoted, suggest
from clockout._core.wording import Parameter, Wording

HOOK = "on_end "  # How the name of a hook's activity begins.

# Values and streams, in bytes. A value over `LARGE` is stored apart from its task or its history.
LARGE = 64 * 1024
MAX_CHUNK = 2**20
MAX_STREAM = 16 * 2**20
MAX_DETAILS = 64 * 1024
MAX_HEADER_BYTES = 8 * 1024

# Text, in characters.
MAX_NAME = 200
MAX_MESSAGE = 2_000
MAX_TRACEBACK = 8_000

# Counts.
MAX_DEPTH = 64
MAX_LABELS = 32
MAX_TAGS = 16
MOST_SESSIONS = 200  # For one child process, so that one call to Redis can release them all.

# A run's history.
MAX_HISTORY = 50_000
WARN_HISTORY = 10_000
MAX_HISTORY_BYTES = 256 * 2**20
MAX_SIGNAL_BYTES = MAX_HISTORY_BYTES // 4  # The rest is for the calls and the results that signals lead to.
SPLIT_IT = (
    "Split the work among child workflows, go through it a part at a time with workflow.continue_as_new, "
    "or use workflow.map"
)

# Times, in seconds.
MAX_DURATION = 100 * 365 * 86400
MAX_STALL = 2.0  # How long workflow code may run without making progress.
RESULTS_KEPT = 86400
LEAST_KEPT = 600  # A result may go after this long, if its list has many newer results.
FAILURES_KEPT = 7 * 86400

Duration = float | timedelta

# When a new run takes a failed run's id, the failed run is kept under `<id>.last-<its first key>`.
SET_ASIDE = ".last-"
_ID = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_NAME}}}")


def check_id(value: str) -> str:
    """The id of something that exists, which may be the longer id of a run that was set aside."""
    id, _, key = value.partition(SET_ASIDE) if isinstance(value, str) else ("", "", "")
    return value if _ID.fullmatch(id) and _ID.fullmatch(key) else check_new_id(value)


def check_new_id(value: str) -> str:
    """Ids keep to the characters that RQ allows in a job's."""
    if not isinstance(value, str) or not _ID.fullmatch(value):
        raise InvalidInput(f"an id is 1 to {MAX_NAME} letters, digits, '-' and '_', which {quoted(value)} is not")
    return value


def check_name(what: str, value: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_NAME or not value.isprintable():
        raise InvalidInput(f"{what} must be 1 to {MAX_NAME} printable characters, which {quoted(value)} is not")
    return value


def check_list(what: str, value: str) -> str:
    """RQ joins list names with commas, and keeps a list of its own under `<name>:intermediate`."""
    if "," in check_name(what, value) or value.endswith(":intermediate"):
        raise InvalidInput(f"{what} cannot hold a comma or end in ':intermediate', as {quoted(value)} does")
    return value


def check_labels(labels: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(labels, Mapping):
        raise InvalidInput(f"labels are a mapping of keys to values, not {quoted(labels)}")
    if len(labels) > MAX_LABELS:
        raise InvalidInput(f"there can be {MAX_LABELS} labels at most, not {len(labels)}")
    return {check_name("a label's key", key): check_name(f"label {key}", value) for key, value in labels.items()}


def check_tags(what: str, tags: Iterable[str] | str | None) -> list[str]:
    """Returns the tags sorted, without repeats. A single string counts as one tag."""
    if tags is None or isinstance(tags, str):
        tags = [] if tags is None else [tags]
    if not isinstance(tags, Iterable) or isinstance(tags, Mapping):
        raise InvalidInput(f"{what} must be a list of text, such as ['region=eu'], not {quoted(tags)}")
    checked = sorted({str.__str__(check_name("a tag", tag)) for tag in tags})
    if len(checked) > MAX_TAGS:
        raise InvalidInput(f"there can be {MAX_TAGS} tags at most, not {len(checked)}")
    return checked


def check_number(name: str, value: int, least: int, most: int = sys.maxsize) -> None:
    if type(value) is not int or not least <= value <= most:
        wrong = "{} must be a whole number from {} up, not {}"
        raise InvalidInput(Wording(wrong, Parameter(name), least, quoted(value)))


def check_count(name: str, workers: int, least: int) -> None:
    check_number(name, workers, least, 10**9)


def check_limit(limit: int | None) -> None:
    if limit is not None:
        check_number("limit", limit, 1)


def check_filters(given: Mapping[str, object], known: frozenset[str], statuses: Sequence[str]) -> None:
    """The names of a listing's filters, and its `status`."""
    for keyword in given.keys() - known:
        raise InvalidInput(f"there is no filter {keyword!r}.{suggest(keyword, known)}")
    if (status := given.get("status")) not in (None, *statuses):
        raise InvalidInput(Wording("{} is one of {}, not {}", Parameter("status"), ", ".join(statuses), quoted(status)))


def seconds(what: str, value: Duration, *, zero: bool = False) -> float:
    """A duration in seconds. It must be positive, or with `zero`, not negative."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or number != number:
        raise InvalidInput(f"{what} must be a number of seconds or a timedelta, not {quoted(value)}")
    if number < 0 or (number == 0 and not zero):
        raise InvalidInput(f"{what} must be {'zero or more' if zero else 'more than zero'}, not {quoted(number)}")
    if number > MAX_DURATION:
        raise InvalidInput(f"{what} must be 100 years or less")
    return float(number)


def optional_seconds(what: str, value: Duration | None, *, zero: bool = False) -> float | None:
    return None if value is None else seconds(what, value, zero=zero)


def millis(duration: float | None) -> int:
    """Whole milliseconds, rounded up so that nothing happens early. No duration is 0."""
    return math.ceil((duration or 0) * 1000)
