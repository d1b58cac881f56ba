"""A run's history as steps, below the console and `starter history`."""

import pytest

from clockout._cli.steps import Group, folded, in_order
from clockout._results import timeline
from clockout._results.steps import steps_of
from clockout._runs import history
from clockout._values import failures
from tests.console import stepping


@pytest.fixture
def views(client):
    return client._service.inspect.run_views


def states(found):
    return [it.state for it in found.steps.values()]


def scheduled(seq, time=0):
    return {"type": "ActivityTaskScheduled", "time": time, "seq": seq, "name": "price"}


def started(seq, time):
    return {"type": "ActivityTaskStarted", "time": time, "seq": seq, "worker": "w"}


def completed(seq, time, **more):
    return {"type": "ActivityTaskCompleted", "time": time, "seq": seq, **more}


TWO_ATTEMPTS = [
    {"number": 1, "outcome": "retried", "worker": "w", "started": 10, "ended": 15},
    {"number": 2, "outcome": "completed", "worker": "other", "started": 90, "ended": 100},
]
THREE_CALLS = [
    *map(scheduled, (1, 2, 3)),
    *(started(2, 5), started(1, 10), completed(2, 55), completed(1, 100, attempt=2, attempts=TWO_ATTEMPTS)),
]


def test_the_time_between_attempts_is_waiting():
    step = steps_of(THREE_CALLS)[1]
    assert (step.waited(200), step.ran(200), step.attempt_count, step.worker) == (85, 15, 2, "other")


@pytest.mark.parametrize(
    ("order", "expected"), [("start", [2, 1, 3]), ("wait", [3, 1, 2]), ("run", [2, 1, 3]), ("attempts", [1, 2, 3])]
)
def test_steps_are_sorted(order, expected):
    assert [it.seq for it in in_order(steps_of(THREE_CALLS).values(), order, 200)] == expected


def test_a_group_has_the_highest_figures_and_is_solid_only_while_some_step_ran():
    group, single = folded(steps_of(THREE_CALLS).values(), 200)
    assert (group, single.seq) == (Group("price", "completed", 2, 0, 100, 85, 50, 2, [(5, 55), (90, 100)]), 3)


def test_an_ending_of_format_1_still_says_how_many_attempts_there_were():
    assert steps_of([scheduled(1), started(1, 10), completed(1, 100, attempt=3)])[1].attempt_count == 3


def test_a_task_that_is_asked_to_stop_has_not_ended_until_it_has():
    asked = [scheduled(1), started(1, 10), {"type": "ActivityTaskCancelRequested", "time": 20, "seq": 1}]
    assert [steps_of(it)[1].state for it in (asked, [*asked, completed(1, 30)])] == ["asked_to_stop", "completed"]


def test_a_renewal_reads_only_the_new_events_and_leaves_the_last_reading_as_it_was(client, hand, views, monkeypatch):
    client.start(stepping.fan_out.options(id="run"), 20)
    hand.decide(stepping.app)
    before, sizes, parse = views.timeline("run"), [], history.parse
    hand.claim_tasks(1)
    hand.complete(next(iter(hand.claims)))
    monkeypatch.setattr(history, "parse", lambda stored: sizes.append(len(stored)) or parse(stored))
    after = views.timeline("run", known=before)
    assert (sizes, states(before), states(after)) == ([3], ["queued"] * 20, ["completed"] + ["queued"] * 19)
    assert before.recorded[1].ended is None


@pytest.mark.parametrize("piece", [2, 3, 7])
def test_a_history_reads_the_same_in_pieces(client, hand, views, monkeypatch, piece):
    run = client.start(stepping.fan_out.options(id="run"), 5)
    hand.decide(stepping.app)
    hand.claim_tasks(3)
    run.terminate()
    whole = views.timeline("run")
    monkeypatch.setattr(timeline, "_PIECE", piece)
    assert (vars(views.timeline("run")), states(whole)) == (vars(whole), ["left_open"] * 5)


def test_a_renewal_begins_again_after_a_reset(client, hand, views):
    run = client.start(stepping.fan_out.options(id="run"), 2)
    hand.decide(stepping.app)
    before = views.timeline("run")
    run.reset("start")
    after = views.timeline("run", known=before)
    assert (states(after), after.has_earlier, states(views.timeline("run", 1))) == ([], True, ["left_open"] * 2)


def test_a_renewal_finds_a_result_that_came_after_the_run_had_closed(client, hand, views):
    run = client.start(stepping.fan_out.options(id="run"), 1)
    hand.decide(stepping.app)
    hand.claim_tasks()
    run.terminate()
    before = views.timeline("run")
    hand.complete(next(iter(hand.claims)))
    assert (states(before), states(views.timeline("run", known=before))) == (["left_open"], ["completed"])


def test_a_task_whose_worker_was_lost_is_queued_and_keeps_that_attempt(client, hand, views):
    client.start(stepping.fan_out.options(id="run"), 1)
    hand.decide(stepping.app)
    hand.claim_tasks()
    hand.die()
    step = views.timeline("run").steps[1]
    assert (step.state, [it.outcome for it in step.attempts]) == ("queued", ["lost"])


def test_an_attempt_that_is_lost_after_it_was_cancelled_counts_once(client, hand, views):
    client.start(stepping.fan_out.options(id="run"), 1)
    hand.decide(stepping.app)
    hand.claim_tasks()
    client.task(next(iter(hand.claims))).cancel()
    hand.die()
    step = views.timeline("run").steps[1]
    assert (step.state, len(step.attempts)) == ("cancelled", 1)


def test_a_history_keeps_the_first_and_the_latest_attempts_at_a_task(client, hand, views):
    client.start(stepping.fan_out.options(id="run"), 1)
    hand.decide(stepping.app)
    for _ in range(30):
        hand.claim_tasks()
        hand.settle(hand.claims.popitem()[1].handed_back())
    hand.claim_tasks()
    hand.settle(hand.claims.popitem()[1].failed(failures.record("KeyError", 'a "quoted" ,"error": text')))
    attempts = views.timeline("run").steps[1].attempts
    assert [it.number for it in attempts] == [1, *range(8, 32)]
    assert [it.outcome for it in attempts] == ["handed_back"] * 24 + ["failed"]


def test_open_steps_beyond_those_that_are_looked_up_are_known_once_they_are_shown(client, hand, views, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_LOOKED_UP", 2)
    client.start(stepping.fan_out.options(id="run"), 3)
    hand.decide(stepping.app)
    found = views.timeline("run")
    assert (states(found), found.unknown) == (["queued", "queued", "waiting"], 1)
    assert views.looked_at(found, [found.steps[3]])[3].state == "queued"


def test_history_draws_a_step_with_its_state_and_arguments(fleet, client, hand):
    client.start(stepping.fan_out.options(id="run"), 2)
    hand.decide(stepping.app)
    hand.claim_tasks(1)
    running, queued = fleet.starter("history", "run").stdout.splitlines()[-2:]
    assert all(it in running for it in ("█", "running", "order=0", "on hand"))
    assert ("█" in queued, "queued" in queued, "order=1" in queued) == (False, True, True)
