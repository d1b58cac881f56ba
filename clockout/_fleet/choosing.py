"""Choosing workers and acting on them in one step, or changing nothing and saying why."""

import enum
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clockout._core.errors import Refused
from clockout._core.ids import new_id
from clockout._core.models import ChosenWorker
from clockout._core.text import counted, suggest
from clockout._core.wording import Parameter, Wording
from clockout._fleet import overview
from clockout._fleet.selection import Selection
from clockout._redis.keys import OWN_LIST
from clockout._redis.scripts.script import WhenFull, script
from clockout._redis.store import Store
from clockout._redis.vocabulary import REQUEST_EXPIRY, Choice
from clockout._values.encoding import dumps

EXPIRED = f"no decider took the request within {REQUEST_EXPIRY} s, so it expired; nothing was changed"


class Action(enum.StrEnum):
    PLAN = "plan"
    RETIRE = "retire"
    QUIET = "quiet"
    RESUME = "resume"
    PLAN_QUIET = "plan to quiet"
    PLAN_RESUME = "plan to resume"
    PLAN_RESTART = "plan a restart"
    RESTART = "restart"


_PLANS = (Action.PLAN, Action.PLAN_RESTART)
_VERBS = {
    Action.QUIET: "quiet",
    Action.RESUME: "resume",
    Action.PLAN_QUIET: "quiet",
    Action.PLAN_RESUME: "resume",
    Action.PLAN_RESTART: "restart",
    Action.RESTART: "restart",
}


@dataclass(frozen=True)
class Chosen:
    """A chosen worker, as requests and their histories store it."""

    incarnation: str
    name: str
    host: str
    lease: float
    running: int
    # The task lists, joined by commas, that it leaves with no worker.
    last_of: str
    empties_host: bool
    # The digest of its build, and its lists joined by commas. The requests of format 1 have neither.
    build: str = ""
    decider_lists: str = ""
    sessions: int = 0

    @property
    def shown(self) -> ChosenWorker:
        last_of = self.last_of.split(",") if self.last_of else []
        return ChosenWorker(self.name, self.host, self.running, last_of, self.empties_host, self.sessions)

    @property
    def own_list(self) -> str:
        return OWN_LIST + self.incarnation


@script("choose.lua", WhenFull.RUN)
def _choose(
    *, action: Action, selection: bytes, key: str, run_id: str, in_place_of: str | None, proof: str | None
) -> bytes:
    """`key`, `run_id` and `proof` come from the run that retires or restarts. For other actions, `key` is a nonce.

    The reply is JSON, since a request stores it: its `outcome` (a `Choice`), how many were `wanted`, how many are
    `eligible`, the `names` of some of those, and the `chosen`.
    """


def choose(
    store: Store, action: Action, selection: Selection, key: str = "", run_id: str = "", proof: str | None = None
) -> list[Chosen]:
    plain, key = dumps(selection.plain()), key or new_id()
    reply = json.loads(
        _choose(store, action=action, selection=plain, key=key, run_id=run_id, in_place_of=None, proof=proof)
    )
    matches_none = selection.filters and action in _PLANS and not reply.get("eligible")
    if reply["outcome"] != Choice.OK or (matches_none and not _is_for_resting_pool(store, action, selection)):
        raise Refused(_refusal(store, action, selection, reply))
    return [Chosen(**it) for it in reply["chosen"]]


def _is_for_resting_pool(store: Store, action: Action, selection: Selection) -> bool:
    """Filters that match no worker are taken for a mistake, unless a restart of all has those of an autoscaler."""
    if action is not Action.PLAN_RESTART or not selection.all:
        return False
    return selection.plain_filters in map(json.loads, overview.autoscaled_pools(store))


def replace(store: Store, selection: Selection, key: str, run_id: str, withdrawn: Chosen, proof: str) -> list[Chosen]:
    """Reserve another worker in place of one that was withdrawn, if there is one."""
    plain, id = dumps(selection.plain()), withdrawn.incarnation
    reply = _choose(store, action=Action.RETIRE, selection=plain, key=key, run_id=run_id, in_place_of=id, proof=proof)
    return [Chosen(**it) for it in json.loads(reply).get("chosen", ())]


def _refusal(store: Store, action: Action, selection: Selection, reply: Mapping[str, Any]) -> str:
    if reply["outcome"] == Choice.EXPIRED:
        return EXPIRED
    if reply["outcome"] == Choice.CLOSED:
        return "the request has been closed"
    eligible, names = reply["eligible"], sorted(reply["names"])
    if reply["outcome"] == Choice.UNKNOWN_NAME:
        return _why_not_eligible(store, next(it for it in selection.workers or () if it not in names), selection)
    if selection.filters and not eligible:
        return Wording("no eligible worker matches {}; nothing was changed.", selection.filters)
    asked = f"asked to {_VERBS.get(action, 'shut down')} {counted(reply['wanted'], 'worker')}"
    if reply["outcome"] == Choice.BELOW_KEEP:
        keep = Parameter("keep", selection.keep)
        return Wording("{} of {}, which would leave fewer than {}; nothing was changed.", asked, eligible, keep)
    if not eligible:
        return f"{asked}, but 0 are eligible; nothing was changed. See `starter workers`."
    listed = ", ".join(names) + (", ..." if eligible > len(names) else "")
    too_few = f"{asked}, but {eligible} {'is' if eligible == 1 else 'are'} eligible ({listed}); nothing was changed."
    return Wording("{} Use {} to {} them all.", too_few, Parameter("all", True), _VERBS.get(action, "stop"))


def _why_not_eligible(store: Store, name: str, selection: Selection) -> str:
    live = {worker.name: worker for worker in overview.workers(store)}
    if name not in live:
        return f"there is no worker named {name}; nothing was changed.{suggest(name, live)}"
    if live[name].state == "draining":
        return f"worker {name} is already draining; nothing was changed."
    return Wording("worker {} does not match {}; nothing was changed.", name, selection.filters)
