"""A run can always end, and no call grows with its size."""

import contextlib
import threading

import pytest

from clockout import Cancelled, RedisFull, Refused
from clockout._runs import cancelling
from clockout._runs.decider.decisions import DecisionPoller
from tests.support.by_hand import ByHand
from tests.support.measured import MeasuredStore
from tests.support.servers import wait_until
from tests.support.stored import KEYS
from tests.workflows import busy

pytestmark = pytest.mark.slow

# A command takes Redis about 2 microseconds from a script, and a megabyte about 5 milliseconds.
MOST_COMMANDS = 5000
MOST_BYTES = 4 * 2**20


@pytest.fixture
def hand(server):
    with contextlib.closing(MeasuredStore(server)) as store:
        yield ByHand(store, server.raw)
    assert 0 < store.most["commands"] < MOST_COMMANDS
    assert store.most["bytes"] < MOST_BYTES


@contextlib.contextmanager
def before_each_answer(action):
    """Something happens between every decision and its commit."""
    commit = DecisionPoller.commit_and_claim

    def interrupted(poller, answers, *args, **keywords):
        if answers:
            action()
        return commit(poller, answers, *args, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DecisionPoller, "commit_and_claim", interrupted)
        yield


def count(run, kind):
    return sum(event["type"] == kind for event in run.history())


def finish_chores(hand):
    while hand.raw.exists(KEYS.chores):
        hand.upkeep()


@pytest.mark.parametrize(
    ("ending", "status"),
    [("cancel", "cancelled"), ("complete", "completed"), ("fail", "failed"), ("continue", "running")],
)
def test_a_run_ends_although_results_keep_coming_and_none_of_its_tasks_starts_after(hand, client, ending, status):
    run = client.start(busy.fan_out, 1000, ending=ending)
    hand.decide(busy.app)
    hand.claim_tasks(100)
    run.cancel() if ending == "cancel" else run.signal("end")
    started = []

    def a_result_comes():
        hand.complete(next(iter(hand.claims)))
        started.append(hand.claim_tasks(1))

    with before_each_answer(a_result_comes):
        hand.decide(busy.app)
    assert (run.status(), run.history()[0]["continued"]) == (status, ending == "continue")
    assert started[1:] == [0] * len(started[1:])
    assert (started[0] == 0) == (ending == "cancel"), "a cancellation needs no decider to stop starts"
    assert hand.claim_tasks() == 0
    finish_chores(hand)
    assert len(hand.raw.keys("rq:clockout:task:*")) == len(hand.claims)


def test_tasks_that_a_cancellation_held_back_start_if_the_code_keeps_them(hand, client):
    run = client.start(busy.stubborn, 300)
    hand.decide(busy.app)
    run.cancel()
    assert hand.claim_tasks() == 0
    hand.decide(busy.app)
    finish_chores(hand)
    assert hand.claim_tasks() == 300


@pytest.mark.parametrize("continues", [False, True])
@pytest.mark.parametrize("is_claimed", [False, True])
def test_a_cancellation_holds_back_the_tasks_of_a_historys_first_decision(hand, client, is_claimed, continues):
    run, started = client.start(busy.stubborn, 300, continues), []
    if not is_claimed:
        run.cancel()

    def cancel_and_claim():
        run.cancel()
        started.append(hand.claim_tasks())

    with before_each_answer(cancel_and_claim):
        hand.decide(busy.app)
    assert (len(started) >= 3, sum(started)) == (True, 0)
    finish_chores(hand)
    assert hand.claim_tasks() == 300


def test_a_cancelled_fan_out_stops_on_real_workers(fleet, client):
    fleet.worker("--concurrency", 8, app="tests.workflows.busy")
    run = client.start(busy.fan_out, 5000, ending="complete")
    wait_until(lambda: count(run, "ActivityTaskCompleted"))
    run.cancel()
    with pytest.raises(Cancelled):
        run.result(60)
    kinds = [event["type"] for event in run.history()]
    assert "ActivityTaskStarted" not in kinds[kinds.index("WorkflowExecutionCancelRequested") :]


def test_steady_signals_neither_starve_continue_as_new_nor_get_lost(fleet, client):
    fleet.worker(app="tests.workflows.busy")
    run = client.start(busy.stream, 50, 1500)
    for number in range(1500):
        run.signal("item", [number])
    assert (run.result(60), run.history()[0]["continued"]) == (1500, 29)


def test_a_pile_of_signals_is_carried_over_in_pieces(hand, client):
    run = client.start(busy.stream, 1250, 2500)
    for number in range(2500):
        run.signal("item", [number, "x" * 4000])
    hand.decide(busy.app)
    assert run.result(0) == 2500


def test_a_close_yields_to_a_late_signal_once_and_further_senders_wait_for_the_outcome(hand, client):
    run = client.start(busy.last_look)
    senders, refused = [], []

    def send():
        try:
            run.signal("item")
        except Refused:
            refused.append(1)

    def a_signal_comes():
        senders.append(threading.Thread(target=send))
        senders[-1].start()
        if len(senders) == 1:
            senders[0].join()

    with before_each_answer(a_signal_comes):
        hand.decide(busy.app)
    senders[-1].join()
    assert (run.result(0), len(senders), refused) == (1, 2, [1])


def test_a_run_says_which_signals_it_never_read(hand, client, fleet):
    run = client.start(busy.fan_out, 0, ending="complete")
    for name in ("typo", "typo", "end", "late"):
        run.signal(name)
    hand.decide(busy.app)
    assert run.history()[-1]["unread_signals"] == 3
    assert fleet.note(run.id) == "it closed with 3 unread signals: typo (2), late"


def test_a_tree_of_runs_is_terminated_in_steps_that_any_worker_goes_on_with(hand, client):
    run = client.start(busy.tree, 10, 300)
    hand.decide(busy.app)
    cancelling._terminate(
        hand.store, id=run.id, key=None, nonce="once", error=b"{}"
    )  # Its caller dies after the first step.
    assert hand.raw.exists(KEYS.chores)
    finish_chores(hand)
    assert (len(client.runs(status="terminated")), hand.raw.keys("rq:clockout:task*")) == (11, [])


def test_a_wind_up_that_gets_only_a_fraction_of_a_step_is_not_lost(hand, client):
    run = client.start(busy.sleepers, 45)  # So many leave a quarter of a unit of work for the last but one.
    hand.decide(busy.app)
    cancelling.terminate(hand.store, run.id, "")
    assert hand.raw.keys(KEYS.unwinding + "*") == []


def test_a_deep_chain_of_runs_is_terminated(hand, client):
    run = client.start(busy.chain, 400)
    hand.decide(busy.app)
    cancelling.terminate(hand.store, run.id, "")
    assert client.run("link1").status() == "terminated"


def test_large_payloads_are_stored_and_replayed_in_pieces(hand, client):
    run = client.start(busy.fan_out, 12, 900_000)
    hand.decide(busy.app)
    while hand.claim_tasks(1):
        hand.complete(next(iter(hand.claims)), "x" * 900_000)
    hand.decide(busy.app)
    assert (run.result(0), len(hand.history(run.id))) == (12, len(run.history()))


def test_another_decider_goes_on_with_a_decision_that_was_stored_in_part(hand, client, fleet, server):
    run = client.start(busy.fan_out, 450)
    answers = iter(range(2))

    with before_each_answer(lambda: next(answers)), pytest.raises(StopIteration):
        hand.decide(busy.app)
    assert count(run, "ActivityTaskScheduled") == 200
    hand.die()
    heir = ByHand(fleet.store, server.raw, "heir")
    heir.claim_tasks(1)
    heir.complete(next(iter(heir.claims)))
    heir.decide(busy.app)
    assert heir.claim_tasks() == 449
    for id in list(heir.claims):
        heir.complete(id)
    heir.decide(busy.app)
    assert (run.result(0), count(run, "ActivityTaskScheduled")) == (450, 450)


def test_on_a_full_redis_small_runs_go_on_but_signals_and_large_decisions_wait(hand, client, fleet, server):
    small, large = client.start(busy.fan_out, 2), client.start(busy.fan_out, 100)
    server.raw.config_set("maxmemory", 1)
    with pytest.raises(RedisFull):
        small.signal("more")
    hand.decide(busy.app)
    assert hand.claim_tasks() == 2
    for id in list(hand.claims):
        hand.complete(id)
    hand.decide(busy.app)
    assert (small.result(0), fleet.note(large.id)) == (2, "waiting for room in Redis, to schedule its next steps")
    server.raw.config_set("maxmemory", 0)
    hand.fire(f"decide {large.id}")
    hand.decide(busy.app)
    assert hand.claim_tasks() == 100


def test_a_run_that_waits_for_room_can_be_cancelled(hand, client, fleet, server):
    run = client.start(busy.fan_out, 300)
    server.raw.config_set("maxmemory", 1)
    hand.decide(busy.app)
    assert "Make room in Redis" in fleet.starter("doctor", status=1).stdout
    run.cancel()
    hand.decide(busy.app)
    assert (run.status(), hand.claim_tasks()) == ("cancelled", 0)
