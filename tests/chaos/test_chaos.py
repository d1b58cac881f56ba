"""A short chaos run in each form. Each deals every fault of its Redis once."""

import pytest

from tests.chaos.chaos import DECK
from tests.chaos.run import run
from tests.chaos.stores import FORMS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("start_redis"), pytest.mark.timeout(400)]


def short_run(folder, form, fleet_faults, **size):
    kinds = [*fleet_faults, *FORMS[form].faults]
    summary = run(folder, form=form, only=kinds, faults=len(kinds), fresh=False, **size)
    assert summary["first violations"] == []
    assert set(summary["faults"]) == set(kinds)
    return summary


def test_one_server_that_is_killed_refuses_commands_and_has_its_clock_set(tmp_path):
    short_run(tmp_path, "server", DECK, seed=1, tasks=3000, runs=80)


def test_a_cluster_that_fails_over_and_is_resharded(tmp_path):
    short_run(tmp_path, "cluster", DECK, seed=2, tasks=2000, runs=40, sealed=True)


def test_sentinel_with_a_killed_primary_and_a_planned_failover(tmp_path):
    short_run(tmp_path, "sentinel", ["kill", "shutdown"], seed=1, tasks=800, runs=40)


def test_a_redis_that_comes_back_from_snapshots(tmp_path):
    summary = short_run(tmp_path, "snapshots", ["shutdown"], seed=1, tasks=800, runs=40)
    assert summary["writes that Redis forgot"] > 0
