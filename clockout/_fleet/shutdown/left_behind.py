"""Counting the open runs that a shutdown would leave with no worker whose code can decide them."""

import time
from collections.abc import Sequence

from clockout._core.ids import new_id
from clockout._core.models import RunsLeftBehind
from clockout._fleet.choosing import Chosen
from clockout._redis.store import Store
from clockout._runs import history
from clockout._runs.decider import trials
from clockout._runs.decider.trials import Candidate, Decider

_PATIENCE = 10.0  # In seconds, for the whole count.
_EXAMPLES = 3


def count(store: Store, chosen: Sequence[Chosen]) -> RunsLeftBehind:
    """It costs nothing much unless the last workers of some build are leaving a decider list."""
    staying = trials.staying_deciders(store, leaving=[it.incarnation for it in chosen])
    served = {(it.build, name) for it in staying for name in it.decider_lists.split(",")}
    given_up = {(it.build, name) for it in chosen for name in it.decider_lists.split(",") if name} - served
    if not given_up:
        return RunsLeftBehind()
    leaving = [Decider("", build, name) for build, name in given_up]
    until, stranded, looked_at = time.monotonic() + _PATIENCE, list[str](), 0
    for ids in history.pages_of_ids(store):
        failed = _failed_by_all(store, staying, trials.decidable_by(store, deciders=leaving, ids=ids), until)
        if failed is None:
            unchecked = max(history.count(store) - looked_at, len(ids))
            return RunsLeftBehind(len(stranded), stranded[:_EXAMPLES], unchecked)
        stranded, looked_at = stranded + failed, looked_at + len(ids)
    return RunsLeftBehind(len(stranded), stranded[:_EXAMPLES])


def _failed_by_all(store: Store, staying: list[Decider], runs: list[Candidate], until: float) -> list[str] | None:
    """None if the time runs out."""
    for decider in staying:
        nonce, lists = new_id(), decider.decider_lists.split(",")
        if not (ids := " ".join(it.id for it in runs if it.decider_list in lists)):
            continue
        while not (verdict := trials.ask(store, incarnation=decider.incarnation, nonce=nonce, ids=ids)):
            if time.monotonic() > until:
                return None
            time.sleep(0.01)
        failed = set(verdict.failed.split())
        runs = [it for it in runs if it.id in failed or it.decider_list not in lists]
    return [it.id for it in runs] if time.monotonic() < until else None
