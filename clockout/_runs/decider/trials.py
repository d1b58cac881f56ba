"""Trial replays: before a shutdown, a worker that stays is asked which open runs its code can replay.

This has both the question and that worker's answer. No run is changed.
"""

from functools import partial
from typing import NamedTuple

from clockout._core.errors import RedisUnavailable
from clockout._redis.scripts.script import WhenFull, script
from clockout._runs import history
from clockout._runs.decider.live_runs import LiveRuns
from clockout._runs.history import OpenRun
from clockout._runs.replay.checking import under_any_reading
from clockout._runs.replay.patches import Patches, since_of
from clockout._vault import packing


class Decider(NamedTuple):
    incarnation: str
    build: str
    # Joined by commas.
    decider_lists: str


class Candidate(NamedTuple):
    id: str
    decider_list: str


class Trial(NamedTuple):
    nonce: str
    # Joined by spaces, as are those that fail.
    ids: str
    build_since: int


class Verdict(NamedTuple):
    nonce: str
    failed: str


@script("staying_deciders.lua", WhenFull.ONLY_READS)
def staying_deciders(*, leaving: list[str]) -> list[Decider]:
    """One for each build and set of lists, among the workers that are polling, apart from these incarnations."""


@script("decidable_by.lua", WhenFull.ONLY_READS)
def decidable_by(*, deciders: list[Decider], ids: list[str]) -> list[Candidate]:
    """Those of these runs that are open, on a list of one of these deciders, and not known to be beyond its code."""


@script("ask_for_trial.lua", WhenFull.RUN)
def ask(*, incarnation: str, nonce: str, ids: str) -> Verdict | None:
    """Call it again until it has an answer."""


@script("take_trial.lua", WhenFull.RUN)
def take(*, incarnation: str, verdict: Verdict | None) -> Trial | None:
    """Store the verdict of the last one, and look at the next."""


def answer_one(runs: LiveRuns, incarnation: str) -> None:
    """Whoever has asked for another rings the bell again."""
    if trial := take(runs.store, incarnation=incarnation, verdict=None):
        stored = history.read(runs.store, trial.ids.split())
        failed = " ".join(run.id for run in stored if not _can_replay(runs, run, trial.build_since))
        take(runs.store, incarnation=incarnation, verdict=Verdict(trial.nonce, failed))


def _can_replay(runs: LiveRuns, run: OpenRun, build_since: int) -> bool:
    if (definition := runs.registry.workflows.get(run.name)) is None:
        return False
    decisions = [it for it in run.history if it["type"] == "DecisionTaskCompleted"]
    if decisions and since_of(decisions[-1]) == build_since:
        return True

    def replay(patches: Patches) -> None:
        execution = runs.fresh(definition, build_since, patches.flipped).execution
        execution.patches = patches
        try:
            runs.watched(run.id, execution, partial(execution.catch_up, opened))
        finally:
            runs.drop(execution)

    try:
        opened = packing.opened_history(runs.store, run.history)
        definition.signature.load_input(**opened[0]["input"])
        under_any_reading(build_since, replay)
    except RedisUnavailable:
        raise
    except BaseException:
        return False
    return True
