"""The log of who did what to the fleet."""

import contextlib
import getpass
import logging
import re
import socket
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple

from clockout._core.errors import ClockoutError, InvalidInput
from clockout._core.ids import new_id
from clockout._core.models import LogEntry, SubjectKind
from clockout._core.text import quoted, redact, shorten
from clockout._core.wording import Parameter, Wording
from clockout._redis.connections import as_dict
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store

_PAGE = 1000


# Set where that is not the user of this process, as in the console.
acting_as: ContextVar[str | None] = ContextVar("clockout.acting_as", default=None)


@contextlib.contextmanager
def as_actor(name: str | None) -> Iterator[None]:
    before = acting_as.set(name)
    try:
        yield
    finally:
        acting_as.reset(before)


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def who() -> str:
    return acting_as.get() or f"{user()}@{socket.gethostname()}"


# What an entry is about, if that is one thing: its kind, and its id or name.
Subject = tuple[SubjectKind, str]


class NewEntry(NamedTuple):
    who: str
    action: str
    what: str
    # As in `run order-7`, or blank.
    subject: str


_held_back: ContextVar[list[NewEntry] | None] = ContextVar("clockout.held_back_entries", default=None)


@contextlib.contextmanager
def holding_back(entries: list[NewEntry]) -> Iterator[None]:
    """What is recorded meanwhile goes into this list, for the caller to store."""
    before = _held_back.set(entries)
    try:
        yield
    finally:
        _held_back.reset(before)


@script("log.lua", WhenFull.RUN)
def _log(*, nonce: str, entry: NewEntry) -> None:
    """Add an entry."""


def record(store: Store, action: str, what: str, subject: Subject | None = None) -> None:
    """What has been done stays done, so an entry that cannot be stored is no error."""
    stored = store.keyring.seal_note(shorten(redact(what), 500))  # A filter may quote users' values.
    entry = NewEntry(shorten(who(), 200), action, stored, " ".join(subject or ()))
    if (held_back := _held_back.get()) is not None:
        return held_back.append(entry)
    try:
        _log(store, nonce=new_id(), entry=entry)
    except ClockoutError as error:
        logging.getLogger("clockout").warning("could not log this: %s %s (%s)", action, what, error)


def read(store: Store, limit: int | None, before: str | None) -> list[LogEntry]:
    """The newest first."""
    if before is not None and not re.fullmatch(r"[1-9][0-9]{0,17}-[0-9]{1,17}", str(before)):
        raise InvalidInput(Wording("{} takes the id of an entry, not {}", Parameter("before"), quoted(before)))
    found: list[LogEntry] = []
    while limit is None or len(found) < limit:
        count = _PAGE if limit is None else min(limit - len(found), _PAGE)
        page = store.call("XREVRANGE", store.keys.log, f"({before}" if before else "+", "-", "COUNT", count)
        found += [_entry(store, id.decode(), as_dict(flat)) for id, flat in page]
        if len(page) < count:
            break
        before = found[-1].id
    return found


def _entry(store: Store, id: str, fields: dict[str, str]) -> LogEntry:
    time = datetime.fromtimestamp(int(id.partition("-")[0]) / 1000, UTC)
    kind: Any
    kind, _, subject = fields.get("subject", "").partition(" ")
    what = store.keyring.shown_text(fields["what"])
    return LogEntry(id, time, fields["who"], fields["action"], what, kind or None, subject or None)
