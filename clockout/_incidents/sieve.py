"""Passing over most tasks inside Redis, by the text of their records. What gets through is examined properly.

So a sieve may let through a task that does not match, but never holds back one that does.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from clockout._incidents.matching import Matcher, Sought, without_last_zeros
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._tasks import record
from clockout._tasks.by_list import Range
from clockout._values.encoding import dumps
from clockout._values.zone_marks import UNMARKED

_PLAIN = re.compile(r"[\w @.:+-]*", re.ASCII)  # Which JSON and `repr` have only one way to write.
_NO_POSITION = 2**30


class Sign(NamedTuple):
    """Some text, and a Lua pattern that must match from the character before it."""

    text: bytes
    pattern: bytes


class Clue(NamedTuple):
    """For one value. A task that has the value shows one of these signs, wherever there are any."""

    in_headers: list[Sign]
    in_named: list[Sign]
    in_any_input: list[Sign]
    # Whether an input with a backslash may spell it in some other way.
    may_be_escaped: bool
    # Its spelling, if it has only one. Most inputs lack that, which is quickly seen.
    word: bytes | None


# In a sealed fleet, Redis is not told what is looked for. No header shows this clue, and every input may.
_SECRET = Clue([Sign(b"\n", b"^\n")], [], [], may_be_escaped=False, word=None)


class Default(NamedTuple):
    """An argument whose default has the value of a clue. Both numbers count from 1."""

    clue: int
    name: str
    position: int


class Known(NamedTuple):
    activity: str
    defaults: list[Default]


class Sifted(NamedTuple):
    # For each of the first few ranges, the entries that got through.
    passed: list[list[bytes]]
    held_back: int
    # An entry, its shared line and its input, for each of those whose input is sealed.
    sealed: list[bytes]
    # The activities that were not among the `known`. All their tasks got through.
    strangers: list[str]


@script("sift.lua", WhenFull.ONLY_READS)
def _sift(*, ranges: list[Range], name: str | None, clues: list[Clue], known: list[Known]) -> Sifted:
    """Read the entries of some ranges, and their records."""


class Sieve:
    def __init__(self, store: Store, name: str | None, matcher: Matcher, on_held_back: Callable[[int], object]) -> None:
        self._store, self._name, self._matcher, self._on_held_back = store, name, matcher, on_held_back
        self._clues = [_SECRET if store.keyring.seals else _clue(it) for it in matcher.sought]
        self._known: list[Known] = []

    def read(self, ranges: Sequence[Range]) -> list[list[bytes]]:
        found: list[list[bytes]] = []
        while len(found) < len(ranges):
            some = list(ranges[len(found) :][:200])
            passed, held_back, sealed, strangers = _sift(
                self._store, ranges=some, name=self._name, clues=self._clues, known=self._known
            )
            self._known += map(self._learn, strangers)
            others = {
                entry
                for entry, shared, input in zip(sealed[::3], sealed[1::3], sealed[2::3], strict=True)
                if not self._matcher.takes_task(record.parse_shared(shared), input)
            }
            found += [[it for it in entries if it not in others] for entries in passed]
            self._on_held_back(held_back + len(others))
        return found

    def _learn(self, activity: str) -> Known:
        defaults = {
            Default(number, name, version.positions.index(name) + 1 if name in version.positions else _NO_POSITION)
            for version in self._matcher.activities.versions(activity)
            for number, sought in enumerate(self._matcher.sought, 1)
            for name in sought.defaults_among(activity, version)
        }
        return Known(activity, [] if self._store.keyring.seals else sorted(defaults))


def _clue(sought: Sought) -> Clue:
    as_text = dumps(sought.text)[1:-1]
    in_headers = [Sign(as_text, b'^[" ]%s[" ]' % _escaped(as_text))]
    words = _spellings(sought)
    patterns = {word: _escaped(word) + (b"0*" if b"." in word else b"") for word in words}  # As a Decimal may end.
    anywhere = [Sign(word, b"^%%W%s%%W" % patterns[word]) for word in words]
    in_named = anywhere
    if sought.key and _PLAIN.fullmatch(sought.key):
        # A value that has a note, such as a Decimal, is under `form`.
        keys = [f'{it}":'.encode() for it in (sought.key.rpartition(".")[2], "form")]
        in_named = [Sign(key, b'^.%s[" ]*%s%%W' % (_escaped(key), patterns[word])) for key in keys for word in words]
    may_be_escaped = not _PLAIN.fullmatch(sought.text)
    return Clue(in_headers, in_named, anywhere, may_be_escaped, None if may_be_escaped or len(words) != 1 else words[0])


def _spellings(sought: Sought) -> list[bytes]:
    """How the value may begin in JSON or in a job's description. A list or an object has too many ways to tell."""
    value = sought.values[-1]
    if isinstance(value, dict | list):
        return []
    words = {dumps(it)[1:-1] for it in (sought.text, without_last_zeros(sought.text))}
    if time := UNMARKED.fullmatch(sought.text):
        words.add(time[1].encode())  # The mark of a zone comes after its seconds.
    elif value is None or isinstance(value, bool):
        words.add(repr(value).encode())
    elif not isinstance(value, str):
        is_whole = value == int(value)
        words.add(dumps(int(value) if is_whole else value))  # Which 7.0 also begins with.
        if is_whole and (value == 0 or 1e16 <= abs(value) < 1e308):
            words.add(dumps(float(value) or -0.0))
    return sorted(words)


def _escaped(text: bytes) -> bytes:
    return re.sub(rb"[][^$().%*+?-]", rb"%\g<0>", text)
