"""Choosing workers, and following a request to retire them."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from clockout._core.encoding import dumps
from clockout._core.errors import InvalidInput, Refused
from clockout._core.limits import check_labels, check_list, check_name, optional_seconds
from clockout._core.text import counted, quoted, suggest
from clockout._store.fleet import overview
from clockout._store.keys import OWN_LIST, SHUTDOWN_LIST, K
from clockout._store.redis.connection import Link, fields, new_id
from clockout._store.runs import records as runs

WORKFLOW = "graceful_shutdown"
EXPIRED = "no decider took the request within 60 s, so it expired; nothing was changed"

Action = Literal["plan", "retire", "quiet", "resume"]


@dataclass(frozen=True)
class Selection:
    """Which workers: one selector, and any filters."""

    count: int | None = None
    to: int | None = None
    workers: Sequence[str] | None = None
    all: bool = False
    task_list: str | None = None
    host: str | None = None
    labels: Mapping[str, str] | None = None
    keep: int | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        selectors = {"count": self.count, "to": self.to, "worker": self.workers or None, "all": self.all or None}
        given = [f"--{name}" for name, value in selectors.items() if value is not None]
        if len(given) != 1:
            got = f", not {' and '.join(given)} together" if given else ""
            raise InvalidInput(f"say which workers with one of --count, --to, --worker or --all{got}")
        for name, value, least in (("count", self.count, 1), ("to", self.to, 0), ("keep", self.keep, 0)):
            if value is not None and (type(value) is not int or not least <= value <= 10**9):
                raise InvalidInput(f"--{name} must be a whole number from {least} up, not {quoted(value)}")
        for name in self.workers or ():
            check_name("a worker's name", name)
        if self.task_list is not None:
            check_list("the task list", self.task_list)
        if self.host is not None:
            check_name("the host", self.host)
        check_labels(self.labels or {})

    @classmethod
    def of(cls, count: int | None, to: int | None, workers: Iterable[str] | None, *rest: Any) -> "Selection":
        """From a caller's arguments, in the order of the fields: any iterable of names, and any kind of duration."""
        names = [workers] if isinstance(workers, str) else list(dict.fromkeys(workers or ()))
        *filters, timeout = rest
        given = cls(count, to, names or None, *filters)
        return dataclasses.replace(given, timeout=optional_seconds("timeout", timeout, zero=True))

    @property
    def filters(self) -> str:
        given = [("task-list", self.task_list), ("host", self.host)]
        given += [("label", f"{key}={value}") for key, value in (self.labels or {}).items()]
        return " ".join(f"--{name} {value}" for name, value in given if value)

    def plain(self) -> dict[str, Any]:
        """What was given, as JSON data."""
        return {name: value for name, value in vars(self).items() if value not in (None, {}) and value is not False}


@dataclass(frozen=True)
class Chosen:
    incarnation: str
    name: str
    host: str
    lease: float
    running: int
    # The task lists, joined by commas, that it leaves with no worker.
    last_of: str
    empties_host: bool

    @property
    def own_list(self) -> str:
        return OWN_LIST + self.incarnation


@dataclass(frozen=True)
class Order:
    """How one chosen worker is getting on."""

    worker: Chosen
    state: Literal["ordered", "accepted", "reported", "lost", "withdrawn"]
    report: dict[str, Any]
    hooks: list[dict[str, Any]]
    gone: bool

    @property
    def is_over(self) -> bool:
        return self.gone or self.state in ("lost", "withdrawn")


def choose(link: Link, action: Action, selection: Selection, key: str = "", run_id: str = "") -> list[Chosen]:
    """Choose workers and act on them in one step, or change nothing and say why."""
    reply = json.loads(link.script("choose", action, dumps(selection.plain()), key or new_id(), run_id, "first"))
    if reply["outcome"] != "ok" or (selection.filters and action == "plan" and not reply["eligible"]):
        raise Refused(_refusal(link, action, selection, reply))
    return [Chosen(**worker) for worker in reply["chosen"]]


def replace(link: Link, selection: Selection, key: str, run_id: str, withdrawn: Chosen) -> list[Chosen]:
    """Reserve another worker in place of one that was withdrawn, if there is one and the request allows it."""
    if selection.workers or selection.all:
        return []
    reply = json.loads(link.script("choose", "retire", dumps(selection.plain()), key, run_id, withdrawn.incarnation))
    return [Chosen(**worker) for worker in reply.get("chosen", ())]


def withdraw(link: Link, key: str, worker: Chosen) -> str:
    """Settle the fate of a worker that has not accepted in time. Returns its order's state."""
    return str(link.script("withdraw", key, worker.incarnation).decode())


def request(link: Link, id: str | None, input: Mapping[str, Any]) -> tuple[str, str]:
    """Start the shutdown workflow, or join an earlier request with this id. Returns the run's id and key."""
    key = new_id()
    id = id or f"shutdown-{key[:10]}"
    outcome, found = link.script(
        "request_shutdown", *runs.run_spec(WORKFLOW, {"decider_list": SHUTDOWN_LIST}, input, id, key)
    )
    if outcome == b"task" or (outcome == b"run" and link.call("HGET", K.run + id, "name") != WORKFLOW.encode()):
        runs.check_started(id, outcome)
    return id, found.decode()


def earlier_request(link: Link, id: str) -> str | None:
    """The key of the request under this id, if it is open or chose its workers."""
    key, name, status = link.call("HMGET", K.run + id, "key", "name", "status")
    if name == WORKFLOW.encode() and (status == b"running" or link.call("EXISTS", K.request + key.decode())):
        return str(key.decode())
    return None


def progress(link: Link, key: str) -> tuple[int, list[Order]] | None:
    """How many workers were asked for, and each one's order. None until they have been chosen."""
    record = fields(link.call("HGETALL", K.request + key))
    if not record:
        return None
    first = json.loads(record["round:first"])
    rounds = [json.loads(text) for name, text in record.items() if name.startswith("round:") and name != "round:first"]
    chosen = [Chosen(**worker) for choice in (first, *rounds) for worker in _by_name(choice["chosen"])]
    return first["wanted"], [_order(worker, record) for worker in chosen]


def _by_name(workers: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(workers, key=lambda worker: worker["name"])


def _order(worker: Chosen, record: Mapping[str, Any]) -> Order:
    state, report, hooks, gone = (record.get(f"{worker.incarnation}:{name}") for name in _ORDER_FIELDS)
    return Order(worker, state or "lost", json.loads(report or "{}"), json.loads(hooks or "[]"), bool(gone))


_ORDER_FIELDS = ("state", "report", "hooks", "gone")


def _refusal(link: Link, action: Action, selection: Selection, reply: Mapping[str, Any]) -> str:
    if reply["outcome"] in ("expired", "closed"):
        return EXPIRED if reply["outcome"] == "expired" else "the request has been closed"
    verb = {"quiet": "quiet", "resume": "resume"}.get(action, "shut down")
    wanted, eligible, names = reply["wanted"], reply["eligible"], sorted(reply["names"])
    if reply["outcome"] == "unknown":
        name = next(name for name in selection.workers or () if name not in names)
        live = {worker.name: worker for worker in overview.workers(link)}
        if name not in live:
            return f"there is no worker named {name}; nothing was changed.{suggest(name, live)}"
        why = "is already draining" if live[name].state == "draining" else f"does not match {selection.filters}"
        return f"worker {name} {why}; nothing was changed."
    if selection.filters and not eligible:
        return f"no eligible worker matches {selection.filters}; nothing was changed."
    asked = f"asked to {verb} {counted(wanted, 'worker')}"
    if reply["outcome"] == "keep":
        return f"{asked} of {eligible}, which would leave fewer than --keep {selection.keep}; nothing was changed."
    if not eligible:
        return f"{asked}, but 0 are eligible; nothing was changed. See `starter workers`."
    listed = ", ".join(names) + (", ..." if eligible > len(names) else "")
    return (
        f"{asked}, but {eligible} {'is' if eligible == 1 else 'are'} eligible ({listed}); nothing was changed. "
        f"Use --all to {verb.replace('shut down', 'stop')} them all."
    )
